//! The option table: each option's shape, where it goes, and what it means for the cache.
//!
//! An option that is not here is taken for one word, and goes to every clang call unchanged.

use std::collections::HashMap;
use std::ffi::OsStr;

use clap_lex::OsStrExt as _;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Shape {
    Flag,
    /// `-std=c++17`
    Joined,
    /// `-mllvm X`
    Next,
    /// `-Idir` or `-I dir`
    JoinedOrNext,
    /// `-Xarch_gfx906 X`
    JoinedAndNext,
    Several(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Route {
    /// Every clang call.
    Clang,
    /// The host alone, unless `-Xarch_` names a GPU. Distributions give it to every compile, and no GPU has it.
    Host,
    /// Device compiles only; the host's clang may refuse it.
    Device,
    /// The host link. With no link, every compile, so that clang can call it unused.
    Link,
    /// Clang's option, but hipdrv acts on it.
    Driver,
    /// Hipdrv's own, or one that current clang has dropped. Clang never sees it.
    Own,
    /// The whole line goes to clang, for this reason.
    Whole(&'static str),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The result depends on the option's text alone.
    Text,
    /// Only messages depend on it.
    Messages,
    /// The result depends on the file that it names.
    File,
    /// It changes where or how headers are read in a way that header reuse does not follow.
    Headers,
    /// It writes a file or a report that the cache does not keep.
    SideOutput,
    /// It makes clang read files that no depfile lists.
    HiddenInput,
    /// It loads a plugin, which can read any file.
    Plugin,
    /// Its value is an option of another tool.
    Inner,
    Unknown,
}

pub struct Row {
    pub shape: Shape,
    pub route: Route,
    pub effect: Effect,
    /// The options that hipdrv asks for.
    ids: &'static [Id],
    /// The others, separated by blanks. `alias>name` is another spelling of `name`.
    names: &'static str,
}

use Effect::*;
use Route::*;
use Shape::*;

/// Defines the rows, and from them `Id`, so that no id is without a row.
macro_rules! table {
    ($(row($shape:expr, $route:expr, $effect:expr, [$($id:ident $name:literal),*], $names:literal),)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Id {
            $($($id,)*)*
            /// Any option that hipdrv never asks for.
            Other,
        }

        impl Id {
            /// The usual spelling.
            pub fn name(self) -> &'static str {
                match self {
                    $($(Self::$id => $name,)*)*
                    Self::Other => "",
                }
            }
        }

        const ROWS: &[Row] =
            &[$(Row { shape: $shape, route: $route, effect: $effect, ids: &[$(Id::$id),*], names: $names }),*];
    };
}

const QUERY: Route = Whole("it asks clang about itself");
const OTHER_PHASE: Route = Whole("it asks for a phase that makes no GPU code");
const RECORDED: Route = Whole("it records clang's own command line in the output");
const OTHER_DRIVER: Route = Whole("it changes how clang's driver works");
const OTHER_OFFLOAD: Route = Whole("it asks for another kind of offloading");

table! {
    // Phases, sides and outputs.
    row(Flag, Driver, Text, [Compile "-c", Assemble "-S", Preprocess "-E", SyntaxOnly "-fsyntax-only",
        EmitLlvm "-emit-llvm", PrintJobs "-###", Verbose "-v", HostOnly "--offload-host-only",
        DeviceOnly "--offload-device-only", HostAndDevice "--offload-host-device",
        BundleOutput "--gpu-bundle-output", NoBundleOutput "--no-gpu-bundle-output",
        EmitRelocatable "-fhip-emit-relocatable", NoEmitRelocatable "-fno-hip-emit-relocatable",
        Rdc "-fgpu-rdc", NoRdc "-fno-gpu-rdc", HipLink "--hip-link", EmitStaticLib "--emit-static-lib",
        Compress "--offload-compress", NoCompress "--no-offload-compress",
        NoDefaultConfig "--no-default-config", QuietStart "--start-no-unused-arguments",
        QuietEnd "--end-no-unused-arguments"],
        "--compile>-c --assemble>-S --preprocess>-E --verbose>-v --cuda-host-only>--offload-host-only \
        --cuda-device-only>--offload-device-only --cuda-compile-host-device>--offload-host-device \
        -fcuda-rdc>-fgpu-rdc -fno-cuda-rdc>-fno-gpu-rdc -save-temps>-save-temps= --save-temps>-save-temps="),
    row(Joined, Driver, Text, [SaveTemps "-save-temps=", CompressionLevel "--offload-compression-level=",
        Cuid "-cuid=", UseCuid "-fuse-cuid=", Offload "--offload=", OffloadArch "--offload-arch=",
        NoOffloadArch "--no-offload-arch=", OffloadArchTool "--offload-arch-tool=", Config "--config=",
        ConfigUserDir "--config-user-dir=", ConfigSystemDir "--config-system-dir=",
        LtoPartitions "-flto-partitions=", RocmPath "--rocm-path="],
        "--output=>-o --language=>-x --save-temps=>-save-temps= --offload-targets=>--offload= \
        --cuda-gpu-arch=>--offload-arch= --no-cuda-gpu-arch=>--no-offload-arch= \
        --amdgpu-arch-tool=>--offload-arch-tool="),
    row(JoinedOrNext, Driver, Text, [Output "-o", Language "-x", DepfileName "-MF", DepfileTarget "-MT",
        DepfileQuotedTarget "-MQ", CompilationDatabase "-MJ"], ""),
    row(Next, Driver, Text, [SerializeDiagnostics "--serialize-diagnostics", DumpDir "-dumpdir"],
        "--output>-o --language>-x --config>--config= -serialize-diagnostics>--serialize-diagnostics"),
    row(JoinedAndNext, Driver, Text, [Xarch "-Xarch_", XoffloadLinker "-Xoffload-linker"], ""),
    row(Flag, Driver, Text, [Dependencies "-M", UserDependencies "-MM", WriteDependencies "-MD",
        WriteUserDependencies "-MMD", PhonyTargets "-MP"],
        "--dependencies>-M --user-dependencies>-MM --write-dependencies>-MD --write-user-dependencies>-MMD"),
    row(Flag, Driver, Messages, [Color "-fcolor-diagnostics", NoColor "-fno-color-diagnostics",
        AutoColor "-fdiagnostics-color=auto"],
        "-fdiagnostics-color>-fcolor-diagnostics -fdiagnostics-color=always>-fcolor-diagnostics \
        -fno-diagnostics-color>-fno-color-diagnostics -fdiagnostics-color=never>-fno-color-diagnostics"),

    row(Flag, Own, Text, [Genco "--genco", Xnack "-mxnack", NoXnack "-mno-xnack", SramEcc "-msram-ecc",
        NoSramEcc "-mno-sram-ecc"], ""),
    row(Joined, Own, Text, [ParallelJobs "-parallel-jobs=", PrintForm "--hipdrv-print="],
        "--offload-jobs=>-parallel-jobs="),
    // Hipcc's own.
    row(Flag, Clang, Unknown, [UseStaticLib "-use-staticlib", UseSharedLib "-use-sharedlib",
        UseFastMath "-use_fast_math", ShortVersion "--short-version", CxxFlags "--cxxflags",
        LdFlags "--ldflags", FunctionCalls "--hipcc-func-supp", NoFunctionCalls "--hipcc-no-func-supp"], ""),
    row(Joined, Clang, Unknown, [HipccVerbose "--hipcc-verbose="], ""),

    // Headers and macros.
    row(JoinedOrNext, Clang, Text, [Define "-D", Undefine "-U", IncludeDir "-I", QuoteDir "-iquote",
        SystemDir "-isystem", AfterDir "-idirafter"], ""),
    row(Next, Clang, Text, [], "--define-macro>-D --undefine-macro>-U --include-directory>-I \
        --include-directory-after>-idirafter"),
    row(Joined, Clang, Text, [], "--define-macro=>-D --undefine-macro=>-U --include-directory=>-I \
        --include-directory-after=>-idirafter"),
    row(JoinedOrNext, Clang, Headers, [Include "-include", IncludeMacros "-imacros",
        HeaderSysroot "-isysroot"], "-cxx-isystem -stdlib++-isystem -isystem-after"),
    row(Next, Clang, Headers, [], "--include>-include --imacros>-imacros --sysroot>--sysroot= -include-pch \
        --system-header-prefix --no-system-header-prefix -imultilib"),
    row(Joined, Clang, Headers, [Sysroot "--sysroot="],
        "--include=>-include --imacros=>-imacros --system-header-prefix= --no-system-header-prefix= \
        -finput-charset="),
    row(Flag, Clang, Headers, [], "-undef -nostdinc -nostdinc++ -nostdlibinc -nobuiltininc -trigraphs -ansi \
        -fdebug-macro -g3 -ggdb3 -Wsystem-headers"),
    row(JoinedOrNext, Clang, HiddenInput, [], "-F -iframework -iframeworkwithsysroot -iprefix -iwithprefix \
        -iwithprefixbefore -iwithsysroot -ivfsoverlay -vfsoverlay --vfsoverlay -iapinotes-modules -B"),
    row(Flag, Clang, HiddenInput, [], "-fmodules -fcxx-modules -fimplicit-module-maps -fbuiltin-module-map \
        -fmodule-output -fmodule-header -fapinotes -fapinotes-modules -fms-compatibility -fno-integrated-as \
        -I- -MG -fdepfile-entry"),

    // Options whose text is all that counts.
    row(Flag, Clang, Text, [NoWarnings "-w", NoGpuInc "-nogpuinc", NoGpuLib "-nogpulib",
        NoHipWrapperInc "-nohipwrapperinc", NoNewDriver "--no-offload-new-driver",
        NewDriver "--offload-new-driver",
        QuietUnused "-Qunused-arguments", NoSplitDwarf "-gno-split-dwarf", NoLto "-fno-lto",
        NoOffloadLto "-fno-offload-lto", NoTestCoverage "-fno-test-coverage",
        NoProfileArcs "-fno-profile-arcs", NoOptimizationRecord "-fno-save-optimization-record",
        RelaxAll "-mrelax-all", NoRelaxAll "-mno-relax-all", M32 "-m32",
        FunctionSections "-ffunction-sections", NoFunctionSections "-fno-function-sections",
        DataSections "-fdata-sections", NoDataSections "-fno-data-sections"],
        "-pedantic -pedantic-errors -pthread -pipe -nocudainc>-nogpuinc --no-offload-inc>-nogpuinc \
        -nocudalib>-nogpulib --no-offloadlib>-nogpulib -Qn -Qy -pg -P -C -CC -dM -dD -no-canonical-prefixes \
        --optimize>-O --debug>-g -flto>-flto= -foffload-lto>-foffload-lto= -gz>-gz= \
        -gsplit-dwarf>-gsplit-dwarf= --no-warnings>-w --no-cuda-version-check"),
    row(Joined, Clang, Text, [Optimize "-O", Debug "-g", CompressDebug "-gz=", SplitDwarf "-gsplit-dwarf=",
        Std "-std=", Target "--target=", Arch "-march=", Cpu "-mcpu=", Tune "-mtune=",
        CodeObjectVersion "-mcode-object-version=", HipPath "--hip-path=",
        DeviceLibPath "--rocm-device-lib-path=", Lto "-flto=", LtoJobs "-flto-jobs=",
        OffloadLto "-foffload-lto=", Sanitize "-fsanitize=", DebugPrefixMap "-fdebug-prefix-map=",
        FilePrefixMap "-ffile-prefix-map=", MacroPrefixMap "-fmacro-prefix-map=",
        CoveragePrefixMap "-fcoverage-prefix-map=", DebugCompilationDir "-fdebug-compilation-dir=",
        FileCompilationDir "-ffile-compilation-dir=", CoverageCompilationDir "-fcoverage-compilation-dir=",
        DriverMode "--driver-mode=", PassRemarks "-Rpass=", MissedRemarks "-Rpass-missed=",
        AnalysisRemarks "-Rpass-analysis=", RandomSeed "-frandom-seed="],
        "--optimize=>-O --std=>-std= -stdlib= --stdlib=>-stdlib= --gcc-toolchain= --gcc-install-dir= \
        --gcc-triple= -mabi= -mcmodel= -mfpmath= -masm= -mprefer-vector-width= -mtls-dialect= \
        -mprintf-kind= --gpu-max-threads-per-block= -fgpu-default-stream= \
        -fgpu-inline-threshold= --hip-version= --hip-device-lib-path=>--rocm-device-lib-path= \
        --hip-device-lib= -fvisibility= -ffp-contract= -ffp-model= -ffp-exception-behavior= \
        -ffp-eval-method= -fdenormal-fp-math= -fdenormal-fp-math-f32= -fcomplex-arithmetic= \
        -fexcess-precision= -fno-sanitize= -fsanitize-recover= -fno-sanitize-recover= -fsanitize-trap= \
        -fno-sanitize-trap= -fsanitize-coverage= -fsanitize-address-use-after-return= \
        -ftls-model= -ftrivial-auto-var-init= -fclang-abi-compat= -fgnuc-version= \
        -fopenmp= -fprofile-generate= -fprofile-instr-generate= -fprofile-update= \
        -fexec-charset= -fveclib= -flax-vector-conversions= -fcrash-diagnostics= -fcrash-diagnostics-dir= \
        -fembed-bitcode= --param="),
    row(Next, Clang, Text, [], "-target>--target= --std>-std= --stdlib>-stdlib= --param -resource-dir \
        -fdebug-compilation-dir>-fdebug-compilation-dir= -mthread-model -meabi -ftrapv-handler \
        -fnew-alignment"),
    row(Joined, Clang, Messages, [Warning "-W"],
        "-R -fdiagnostics- -fno-diagnostics- -fmessage-length= -ferror-limit= -fshow-overloads="),
    row(Flag, Host, Text, [], "-fcf-protection -fstack-protector -fstack-protector-strong -fstack-protector-all \
        -fno-stack-protector -fstack-clash-protection -fno-stack-clash-protection -mshstk -mretpoline \
        -mspeculative-load-hardening"),
    row(Joined, Host, Text, [], "-fcf-protection= -mbranch-protection= -fzero-call-used-regs= -mharden-sls= \
        -mfunction-return= -mstack-protector-guard"),
    row(Flag, Device, Text, [CuMode "-mcumode", NoCuMode "-mno-cumode", Wave64 "-mwavefrontsize64",
        NoWave64 "-mno-wavefrontsize64", TgSplit "-mtgsplit", NoTgSplit "-mno-tgsplit",
        PreciseMemory "-mamdgpu-precise-memory-op", NoPreciseMemory "-mno-amdgpu-precise-memory-op"], ""),

    row(Joined, Clang, Plugin, [], "-fplugin= -fpass-plugin= --hipspv-pass-plugin="),
    row(Joined, Clang, File, [SampleProfile "-fprofile-sample-use="],
        "-fprofile-use= -fprofile-instr-use= -fauto-profile=>-fprofile-sample-use= -fprofile-list= \
        -fprofile-remapping-file= -fsanitize-ignorelist= -fsanitize-blacklist= \
        -fsanitize-system-ignorelist= -fsanitize-coverage-allowlist= -fsanitize-coverage-ignorelist= \
        -fxray-attr-list= -fmemory-profile-use= --gpu-instrument-lib= --warning-suppression-mappings="),
    row(Next, Clang, Inner, [Mllvm "-mllvm", Xclang "-Xclang"], "-Xpreprocessor -Xassembler"),
    row(Joined, Clang, Inner, [Wp "-Wp,"], "-mllvm=>-mllvm -Xclang=>-Xclang -Wa,"),

    row(Flag, Clang, SideOutput, [Coverage "--coverage", TestCoverage "-ftest-coverage",
        ProfileArcs "-fprofile-arcs", StackUsage "-fstack-usage"],
        "-coverage>--coverage -fsave-optimization-record>-fsave-optimization-record= -ftime-report \
        -ftime-trace>-ftime-trace= -fproc-stat-report -H"),
    row(Joined, Clang, SideOutput, [OptimizationRecord "-fsave-optimization-record=",
        OptimizationRecordFile "-foptimization-record-file=",
        OptimizationRecordPasses "-foptimization-record-passes=", TimeTrace "-ftime-trace=",
        ProfileDir "-fprofile-dir="], "-fproc-stat-report="),

    // The host link.
    row(JoinedOrNext, Link, Text, [Library "-l", LibraryDir "-L", LinkerScript "-T", UndefinedSymbol "-u"],
        "-Tbss -Tdata -Ttext -b"),
    row(Next, Link, Text, [Xlinker "-Xlinker", Entry "-e"],
        "--for-linker>-Xlinker --force-link>-u --library-directory>-L -z -rpath --rtlib>--rtlib="),
    row(Joined, Link, Text, [Wl "-Wl,", UseLinker "-fuse-ld=", LinkerPath "--ld-path="],
        "--for-linker=>-Xlinker --force-link=>-u --library-directory=>-L --rtlib= \
        -rtlib=>--rtlib= --unwindlib= -unwindlib=>--unwindlib="),
    row(Flag, Link, Text, [Shared "-shared", Static "-static", StaticPie "-static-pie", PartialLink "-r"],
        "--shared>-shared --static>-static -pie -no-pie -s -rdynamic -nostdlib -nostdlib++ -nostartfiles \
        -nodefaultlibs -nolibc -static-libgcc -shared-libgcc -static-libstdc++ -static-libsan \
        -shared-libsan -shared-libasan -no-hip-rt --no-undefined -frtlib-add-rpath -fno-rtlib-add-rpath \
        --offload-add-rpath --no-offload-add-rpath"),

    // Lines that hipdrv does not plan.
    row(Flag, QUERY, Unknown, [Version "--version"],
        "-dumpversion -dumpmachine -help --help>-help --help-hidden -ccc-print-phases -ccc-print-bindings \
        -fdriver-only"),
    row(Joined, QUERY, Unknown, [], "-print- --print- --autocomplete="),
    row(Next, QUERY, Unknown, [], "--print-file-name --print-prog-name"),
    row(Flag, OTHER_PHASE, Unknown, [], "--analyze --precompile -emit-ast -emit-cir -emit-interface-stubs \
        -extract-api -module-file-info -verify-pch -rewrite-objc -rewrite-legacy-objc --migrate"),
    row(Flag, RECORDED, Unknown, [], "-frecord-command-line -frecord-gcc-switches>-frecord-command-line \
        -grecord-command-line -grecord-gcc-switches>-grecord-command-line"),
    row(Flag, OTHER_OFFLOAD, Unknown, [],
        "--offload-link --hipstdpar -fsycl -foffload-via-llvm"),
    row(Joined, OTHER_OFFLOAD, Unknown, [OpenMpTargets "-fopenmp-targets="], ""),
    row(Joined, OTHER_DRIVER, Unknown, [Cc1 "-cc1"],
        "-working-directory= --rsp-quoting=windows -save-stats --save-stats -gen-reproducer \
        -fthinlto-index="),
    row(JoinedAndNext, OTHER_DRIVER, Unknown, [], "-Xoffload-compiler"),
    row(Next, OTHER_DRIVER, Unknown, [], "-working-directory -ccc-install-dir -ccc-gcc-name \
        -gen-cdb-fragment-path -dependency-file -dependency-dot"),

    // The rest of clang's options with a separate value, so that no value is taken for an input.
    row(Next, Clang, Unknown, [], "-alias_list -allowable_client -arch -arch_only \
        -arcmt-migrate-report-output --assert --bootclasspath -bundle_loader -ccc-arcmt-migrate \
        -ccc-objcmt-migrate --CLASSPATH --classpath -darwin-target-variant -darwin-target-variant-triple \
        --dyld-prefix -dylib_file --encoding -exported_symbols_list --extdirs \
        -fexperimental-openacc-macro-override -filelist -fmodule-implementation-of \
        -fmodules-user-build-path -force_load -framework -gcc-toolchain -hlsl-entry -image_base \
        --include-prefix --include-with-prefix --include-with-prefix-after --include-with-prefix-before \
        -init -install_name -lazy_framework -lazy_library --mhwdiv -mmlir -module-dependency-dir \
        -multiply_defined -multiply_defined_unused -object-file-name --output-class-directory --prefix \
        -read_only_relocs -reexport_framework --resource -seg_addr_table -seg_addr_table_filename \
        -segs_read_only_addr -segs_read_write_addr -specs --specs -umbrella -unexported_symbols_list \
        -validator-version -weak_framework -weak_library -weak_reference_mismatches -Xanalyzer -Xclangas \
        -Xcuda-fatbinary -Xcuda-ptxas -Xmicrosoft-visualc-tools-root -Xmicrosoft-visualc-tools-version \
        -Xmicrosoft-windows-sdk-root -Xmicrosoft-windows-sdk-version -Xmicrosoft-windows-sys-root \
        -Xopenmp-target -Zlinker-input"),
    row(JoinedOrNext, Clang, Unknown, [], "-A -G -V --analyzer-output -client_name -compatibility_version \
        -current_version -dsym-dir -dylinker_install_name -interface-stub-version= -pagezero_size \
        -reexport_library -seg1addr -sub_library -sub_umbrella -undefined -fxray-instruction-threshold"),
    row(JoinedAndNext, Clang, Unknown, [], "-Xopenmp-target="),
    row(Joined, Clang, Unknown, [], "-objcmt- -object-file-name= -ObjC"),
    row(Several(2), Clang, Unknown, [], "-sectobjectsymbols -segaddr"),
    row(Several(3), Clang, Unknown, [], "-sectalign -sectcreate -sectorder -segcreate -segprot"),
}

/// One way to write an option.
#[derive(Clone, Copy)]
pub struct Spelling {
    pub text: &'static str,
    pub name: &'static str,
    pub id: Id,
    pub row: &'static Row,
}

/// Sorted by text.
static SPELLINGS: std::sync::LazyLock<Vec<Spelling>> = std::sync::LazyLock::new(|| {
    let ids: &HashMap<&str, Id> = &ROWS.iter().flat_map(|row| row.ids).map(|&id| (id.name(), id)).collect();
    let of_row = |row: &'static Row| {
        row.ids.iter().map(|id| id.name()).chain(row.names.split_ascii_whitespace()).map(move |entry| {
            let (text, name) = entry.split_once('>').unwrap_or((entry, entry));
            Spelling { text, name, id: ids.get(name).copied().unwrap_or(Id::Other), row }
        })
    };
    let mut all: Vec<Spelling> = ROWS.iter().flat_map(of_row).collect();
    all.sort_unstable_by_key(|spelling| spelling.text);
    all
});

/// The longest spelling that fits `word`, as in clang.
pub fn find(word: &OsStr) -> Option<Spelling> {
    let end = SPELLINGS.partition_point(|spelling| OsStr::new(spelling.text) <= word);
    let family = word.as_encoded_bytes().get(..2)?;
    let nearby = SPELLINGS[..end].iter().rev().take_while(|near| near.text.as_bytes().starts_with(family));
    nearby.copied().find(|spelling| match spelling.row.shape {
        Flag | Next | Several(_) => word == spelling.text,
        Joined | JoinedOrNext | JoinedAndNext => word.starts_with(spelling.text),
    })
}

/// Whether a word makes clang's front end, LLVM or lld load a plugin.
pub fn is_plugin_word(word: &OsStr) -> bool {
    let word = word.to_string_lossy();
    let mut names = word.split('=').map(|name| name.trim_start_matches('-'));
    let name = names.find(|name| !["plugin-opt", "mllvm"].contains(name)).unwrap_or_default();
    word.starts_with('-') && ["load", "load-pass-plugin", "fpass-plugin", "plugin"].contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_is_listed_once_and_finds_itself() {
        for pair in SPELLINGS.windows(2) {
            assert_ne!(pair[0].text, pair[1].text);
        }
        for spelling in SPELLINGS.iter() {
            assert_eq!(find(spelling.text.as_ref()).unwrap().text, spelling.text);
        }
    }

    #[test]
    fn an_alias_acts_as_the_option_that_it_stands_for() {
        for alias in SPELLINGS.iter() {
            let original = find(alias.name.as_ref()).unwrap();
            assert_eq!(original.name, alias.name);
            assert_eq!((original.row.route, original.row.effect), (alias.row.route, alias.row.effect));
        }
    }

    #[test]
    fn a_plugin_is_seen_in_each_spelling() {
        let loading = "-load --load=p.so -fpass-plugin=p.so --load-pass-plugin -load-pass-plugin=p.so \
            -plugin-opt=-load=p.so --plugin-opt=-load=p.so -mllvm=-load=p.so";
        assert!(loading.split(' ').all(|word| is_plugin_word(word.as_ref())));
        let others = ["load", "-amdgpu-load-store-vectorizer=0", "-plugin-opt=O3", "-Dload=1"];
        assert!(!others.iter().any(|word| is_plugin_word(word.as_ref())));
    }

    #[test]
    fn the_longest_spelling_wins() {
        let cases = [("-include-pch", "-include-pch"), ("-includex.h", "-include"), ("-Wl,-z", "-Wl,")];
        let more = [("-Wall", "-W"), ("-undef", "-undef"), ("-umain", "-u"), ("-gz=zlib", "-gz=")];
        for (word, name) in cases.into_iter().chain(more) {
            assert_eq!(find(word.as_ref()).unwrap().name, name);
        }
        assert!(find("-cx".as_ref()).is_none());
    }
}
