//! Looks in a front end's IR for signs that its PCH forgot something that matters.
//!
//! Each check may refuse a sound compile, which costs only time.

use std::collections::{BTreeSet, HashSet};

use bstr::{BString, ByteSlice};

use super::Reason;

#[derive(Debug, Clone, Copy, Default)]
pub struct Target {
    pub is_host: bool,
    /// The compile has `-fgpu-rdc`.
    pub is_relocatable: bool,
}

/// Returns the names of the globals that a line mentions. The first is the one that it defines, if any.
fn globals(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split_str("@").skip(1).map(|rest| match rest.strip_prefix(b"\"") {
        Some(quoted) => &quoted[..quoted.find_byte(b'"').unwrap_or(0)],
        None => {
            let end = rest.iter().position(|byte| !byte.is_ascii_alphanumeric() && !b"._$-".contains(byte));
            &rest[..end.unwrap_or(rest.len())]
        }
    })
}

fn own_name(line: &[u8]) -> &[u8] {
    globals(line).next().unwrap_or_default()
}

fn variables(ir: &[u8]) -> impl Iterator<Item = &[u8]> {
    ir.lines().filter(|line| line.starts_with(b"@"))
}

/// Returns the string constants, as the IR escapes them.
fn strings(ir: &[u8]) -> impl Iterator<Item = &[u8]> {
    let starts = variables(ir).flat_map(|line| line.split_str(" c\"").skip(1));
    starts.map(|rest| &rest[..rest.find_byte(b'"').unwrap_or(rest.len())])
}

fn escaped(text: &[u8]) -> Vec<u8> {
    let escape = |&byte: &u8| match byte {
        b'\\' => b"\\\\".to_vec(),
        b' '..=b'~' if byte != b'"' => vec![byte],
        _ => format!("\\{byte:02X}").into_bytes(),
    };
    text.iter().flat_map(escape).collect()
}

/// A PCH forgets the error for a host-device function that calls a host function. The callee is then
/// undefined on the GPU, where only relocatable code may call what it does not define.
pub fn undefined_functions(ir: &[u8], target: Target) -> Result<(), Reason> {
    let may_be_undefined = |name: &[u8]| {
        target.is_host || name.starts_with(b"llvm.") || target.is_relocatable && !name.starts_with(b"__cxa_")
    };
    let mut declared = ir.lines().filter(|line| line.starts_with(b"declare ")).map(own_name);
    declared
        .find(|name| !may_be_undefined(name))
        .map_or(Ok(()), |name| Err(Reason::UndefinedFunction(name.into())))
}

/// After a PCH, clang numbers a namespace's lambdas (`Ul` in a mangled name) from zero again. It numbers other
/// unnamed types (`$_0`) as it meets them, which a PCH changes too.
pub fn numbered_types(ir: &[u8], lambda_scopes: &BTreeSet<BString>) -> Result<(), Reason> {
    let is_renumbered = |name: &&[u8]| {
        let has_lambda =
            name.contains_str("Ul") && lambda_scopes.iter().any(|scope| name.contains_str(scope));
        name.starts_with(b"_Z") && (has_lambda || name.contains_str("$_"))
    };
    let lines = ir.lines().filter(|line| line.starts_with(b"@") || line.starts_with(b"de"));
    lines.map(own_name).find(is_renumbered).map_or(Ok(()), |name| Err(Reason::Renumbered(name.into())))
}

/// The host's stand-in for a device variable has no value. Inside brackets, `undef` is only padding.
fn has_no_value(variable: &[u8]) -> bool {
    let after_brackets = &variable[variable.rfind_byteset("]}").unwrap_or(0)..];
    after_brackets.split_str(",").any(|part| part.ends_with(b" undef") || part.ends_with(b" poison"))
}

/// A PCH forgets that the headers' host code uses a device variable. The host then does not register an
/// inline one, and in relocatable code registers a static one without its unique suffix.
pub fn registrations(ir: &[u8], target: Target) -> Result<(), Reason> {
    if !target.is_host {
        return Ok(());
    }
    let registers =
        |line: &&[u8]| line.contains_str("@__hipRegister") || line.contains_str("offloading.entry");
    let registered: HashSet<&[u8]> = ir.lines().filter(registers).flat_map(globals).collect();
    let suffixed: HashSet<&[u8]> =
        strings(ir).filter_map(|text| Some(text.split_once_str(".static.")?.0)).collect();
    // A constant of an empty class, such as a lambda, has no value either.
    let empty: HashSet<&[u8]> = ir.lines().filter_map(|line| line.strip_suffix(b" = type { i8 }")).collect();
    let is_empty_constant = |line: &[u8]| {
        let kind = line.split_once_str(" constant ").and_then(|(_, rest)| rest.split_once_str(" undef"));
        kind.is_some_and(|(kind, _)| empty.contains(kind))
    };
    for line in variables(ir).filter(|line| has_no_value(line) && !is_empty_constant(line)) {
        let name = own_name(line);
        let needs_suffix = target.is_relocatable && line.contains_str(" = internal ");
        if !registered.contains(name) || needs_suffix && !suffixed.contains(name) {
            return Err(Reason::Unregistered(name.into()));
        }
    }
    Ok(())
}

/// A header's variable whose initializer has no side effects is loaded from the PCH only when it is named,
/// and takes its turn among the initializers then. Clang emits such an initializer after the variable's first
/// use, which is how it shows.
pub fn initializer_order(ir: &[u8]) -> Result<(), Reason> {
    let is_initializer = |line: &[u8]| own_name(line).starts_with(b"__cxx_global_var_init");
    if ir.lines().filter(|line| line.starts_with(b"define ") && is_initializer(line)).count() < 2 {
        return Ok(());
    }
    let is_discardable = |line: &&[u8]| {
        line.contains_str(" global ")
            && (line.contains_str(" = internal ") || line.contains_str(" = linkonce"))
    };
    let mut lazy: HashSet<&[u8]> = variables(ir).filter(is_discardable).map(own_name).collect();
    // A destructor is a side effect.
    for name in ir.lines().filter(|line| line.contains_str("@__cxa_atexit(")).flat_map(globals) {
        lazy.remove(name);
    }
    let in_values =
        variables(ir).filter(|line| !line.starts_with(b"@llvm.")).flat_map(|line| globals(line).skip(1));
    let (mut used, mut used_here): (HashSet<&[u8]>, Vec<&[u8]>) = (in_values.collect(), Vec::new());
    let mut is_in_initializer = false;
    for line in ir.lines() {
        if line.starts_with(b"define ") {
            used.extend(used_here.drain(..));
            is_in_initializer = is_initializer(line);
        } else if line.starts_with(b" ") {
            for name in globals(line).filter(|name| lazy.contains(name)) {
                if is_in_initializer && used.contains(name) && !line.contains_str(" = load ") {
                    return Err(Reason::InitializerOrder(name.into()));
                }
                used_here.push(name);
            }
        }
    }
    Ok(())
}

/// A PCH knows its files by absolute paths, which a prefix map may change further. So a string that has such
/// a file's name is sound only if it is just `spelling`, which `__FILE__` gave before precompiling.
pub fn paths<'a>(
    ir: &[u8],
    files: impl Iterator<Item = (&'a BString, Option<&'a BString>)>,
) -> Result<(), Reason> {
    let strings: Vec<&[u8]> = strings(ir).collect();
    for (path, spelling) in files {
        let name = escaped(path.rsplit_str("/").next().unwrap_or(path));
        let sound = spelling.map(|spelling| escaped(&[spelling, &b"\0"[..]].concat()));
        if strings.iter().any(|text| text.contains_str(&name) && Some(*text) != sound.as_deref()) {
            return Err(Reason::PathInCode(path.clone()));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOST: Target = Target { is_host: true, is_relocatable: false };
    const SAMPLE: &str = "@a = internal global [4 x i32] undef, comdat, align 16\n\
        @padded = internal global { i8, [3 x i8], i32 } { i8 1, [3 x i8] undef, i32 2 }, align 4\n\
        @0 = private constant [2 x i8] c\"a\\00\"\n\
        define void @f() {\n  call void @__hipRegisterVar(ptr %0, ptr @a, ptr @0)\n}\n";

    #[test]
    fn only_a_variable_with_no_value_must_be_registered() {
        assert!(registrations(SAMPLE.as_bytes(), HOST).is_ok());
        assert!(registrations(SAMPLE.replace("ptr @a,", "ptr @ab,").as_bytes(), HOST).is_err());
        let relocatable = Target { is_relocatable: true, ..HOST };
        assert!(registrations(SAMPLE.as_bytes(), relocatable).is_err());
        assert!(registrations(SAMPLE.replace("a\\00", "a.static.1\\00").as_bytes(), relocatable).is_ok());
    }

    #[test]
    fn fuzzed_text_is_checked_without_a_panic() {
        let tokens = ["\n", "@", "\"", " c\"", ", ", "\ndefine @__cxx_global_var_init\n"].map(str::as_bytes);
        crate::fuzz::fuzz(vec![SAMPLE.into()], &tokens, |ir| {
            undefined_functions(ir, Target::default())?;
            numbered_types(ir, &[BString::default()].into())?;
            initializer_order(ir)?;
            paths(ir, [(&"/a.h".into(), None)].into_iter())?;
            registrations(ir, HOST)?;
            Ok(String::new())
        });
    }
}
