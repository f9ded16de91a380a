//! A key follows all that its function reaches, and nothing else.

use std::collections::HashMap;

use super::super::key::Keys;
use super::super::part::Wanted;
use super::*;
use crate::sys::disk::entry::Digest;

/// Each function has a type, a string, attributes and metadata of its own, which all have `number`.
fn function(name: &str, number: usize, callees: &[String]) -> String {
    let linkage = if name.starts_with('k') { "amdgpu_kernel" } else { "internal" };
    let calls: String = callees.iter().map(|callee| format!("  call void @{callee}()\n")).collect();
    format!(
        "%struct.S.{number} = type {{ i32 }}\n\
         @.str.{number} = private addrspace(4) constant [2 x i8] c\"{name}\"\n\
         define {linkage} void @{name}() #{number} {{\n  \
           %1 = load %struct.S.{number}, ptr addrspace(4) @.str.{number}, !tbaa !{number}0\n  \
           call void asm \"\", \"\"(), !srcloc !{number}1\n{calls}  ret void\n}}\n\
         attributes #{number} = {{ \"of\"=\"{name}\" }}\n\
         !{number}0 = distinct !{{!{number}0, !\"{name}\"}}\n\
         !{number}1 = !{{i64 {number}}}\n"
    )
}

/// Returns names with their callees. The first kernel calls every helper, and a helper calls earlier ones.
fn any_calls(rng: &mut fastrand::Rng) -> Vec<(String, Vec<String>)> {
    let helpers: Vec<String> = (0..rng.usize(..5)).map(|nth| format!("h{nth}")).collect();
    let mut some = |of: &[String]| of.iter().filter(|_| rng.u8(..3) == 0).cloned().collect::<Vec<_>>();
    let mut calls = vec![("k0".to_owned(), helpers.clone())];
    calls.extend((1..6).map(|nth| (format!("k{nth}"), some(&helpers))));
    calls.extend(helpers.iter().enumerate().map(|(nth, name)| (name.clone(), some(&helpers[..nth]))));
    calls
}

fn numbered_at_random(calls: &[(String, Vec<String>)], rng: &mut fastrand::Rng) -> String {
    let mut numbers: Vec<usize> = (1..100).collect();
    rng.shuffle(&mut numbers);
    calls.iter().zip(numbers).map(|((name, callees), number)| function(name, number, callees)).collect()
}

pub fn any_module(rng: &mut fastrand::Rng) -> String {
    numbered_at_random(&any_calls(rng), rng)
}

fn keys(text: &str) -> HashMap<String, Digest> {
    let of_all = |program: &Program| {
        let keys = Keys::new(program);
        let names = program.functions.iter().map(|function| String::from_utf8(function.name.into()).unwrap());
        names.zip(0..).map(|(name, function)| (name, keys.of(Wanted { function, offset: 0 }))).collect()
    };
    with_program(text, of_all).unwrap()
}

#[test]
fn an_edit_changes_the_keys_of_what_reaches_it_whatever_is_renumbered() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..100 {
        let calls = any_calls(&mut rng);
        let before = keys(&numbered_at_random(&calls, &mut rng));
        let edited = &rng.choice(&calls).unwrap().0;
        let place = rng.choice(["c\"", "\"of\"=\"", "!\""]).unwrap();
        let text =
            numbered_at_random(&calls, &mut rng).replace(&format!("{place}{edited}"), &format!("{place}x"));
        let after = keys(&text);
        let mut reaching = vec![edited];
        for (name, callees) in calls.iter().skip(6).chain(&calls[..6]) {
            if callees.iter().any(|callee| reaching.contains(&callee)) {
                reaching.push(name);
            }
        }
        for (name, key) in &before {
            assert_eq!(after[name] != *key, reaching.contains(&name), "{name} after {edited} in {text}");
        }
    }
}

#[test]
fn all_that_the_code_generator_can_see_counts() {
    let text = r#"target datalayout = "e"
%T = type { i32 }
$k = comdat any
@a.1 = internal addrspace(3) global i32 undef
@far = addrspace(4) constant i32 7
@near = addrspace(4) constant ptr addrspace(4) @far
define internal void @h() {
  ret void
}
define amdgpu_kernel void @k(%T %0) comdat {
  call void @llvm.f(ptr addrspace(3) @a.1), !alias.scope !1, !srcloc !3
  call void @llvm.f(ptr addrspace(4) @near), !alias.scope !2, !srcloc !4
  call void @h()
  ret void
}
define amdgpu_kernel void @other() {
  notail call void @h()
  ret void
}
declare void @llvm.f(ptr) #0
attributes #0 = { cold }
!llvm.module.flags = !{!0}
!0 = !{i32 600}
!1 = distinct !{}
!2 = distinct !{}
!3 = !{i64 1}
!4 = !{i64 2}
"#;
    let changes = [
        ("\"e\"", "\"E\""),
        ("{ i32 }", "{ i64 }"),
        ("comdat any", "comdat nodeduplicate"),
        ("@a.1", "@a.2"),
        ("i32 7", "i32 8"),
        ("cold", "hot"),
        ("600", "500"),
        ("scope !2", "scope !1"),
        ("srcloc !4", "srcloc !3"),
        ("notail", "tail"),
        ("attributes", "uselistorder ptr @llvm.f, { 1, 0 }\nattributes"),
    ];
    for (old, new) in changes {
        assert_ne!(keys(text)["k"], keys(&text.replace(old, new))["k"], "{new}");
    }
}
