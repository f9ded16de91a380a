//! The option table, which is the one place that says what an option means. It has three parts:
//!
//! - `ROWS` gives each option of clang's driver its shape, where it goes, and its effect on the cache. An
//!   option that is not there is taken for one argument, and goes to every clang call unchanged.
//! - `OPEN_ROWS` gives the effect of what no list can cover: other tools' options, and unknown ones.
//! - `Trait` names the families of options that some part of hipdrv treats alike.
//!
//! Other files ask for an `Id`, an `Effect` or a `Trait`, and never look at an option's text. The last two
//! parts hold patterns, separated by blanks. In a pattern `*` stands for any text, and a `!` before one
//! rules out what it matches.

/// How an option takes its value.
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

/// Which jobs get an option.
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

/// A program, or a part of one, that reads options.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tool {
    ClangDriver,
    FrontEnd,
    Preprocessor,
    Assembler,
    Llvm,
    Lld,
}

/// What an option means for the cache.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// The result depends on the option's text alone.
    Text,
    /// Only messages depend on it.
    Messages,
    /// The result depends on the file that it names.
    File,
    /// It changes where or how headers are read, and the depfile shows what came of that.
    Headers,
    /// It changes where headers are looked for, in a way that only the preprocessed text shows.
    HiddenSearch,
    /// Its value is a plain word. That counts as text, unless a file has that name.
    Word,
    /// It writes a report that follows from the source, and that is kept with the result.
    Report,
    /// It writes a file or a report that the cache does not keep.
    SideOutput,
    /// It makes clang read files that no depfile lists.
    HiddenInput,
    /// It loads a plugin, which can read any file.
    Plugin,
    /// Its value is an option of this tool.
    Inner(Tool),
    /// It may name a file, so its job is not cached.
    Unknown,
}

pub struct Row {
    pub shape: Shape,
    pub route: Route,
    pub effect: Effect,
    /// The options that hipdrv asks for.
    pub ids: &'static [Id],
    /// The others, separated by blanks. `alias>name` is another spelling of `name`.
    pub names: &'static str,
}

use Effect::*;
use Route::*;
use Shape::*;
use Tool::*;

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
            pub const fn name(self) -> &'static str {
                match self {
                    $($(Self::$id => $name,)*)*
                    Self::Other => "",
                }
            }
        }

        pub const ROWS: &[Row] =
            &[$(Row { shape: $shape, route: $route, effect: $effect, ids: &[$(Id::$id),*], names: $names }),*];
    };
}

const QUERY: Route = Whole("it asks clang about itself");
const OTHER_PHASE: Route = Whole("it asks for a phase that makes no GPU code");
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

    row(Flag, Driver, Text, [RecordCommand "-frecord-command-line", RecordCommandInDwarf "-grecord-command-line"],
        "-frecord-gcc-switches>-frecord-command-line -grecord-gcc-switches>-grecord-command-line"),
    row(Flag, Own, Text, [Genco "--genco", Xnack "-mxnack", NoXnack "-mno-xnack", SramEcc "-msram-ecc",
        NoSramEcc "-mno-sram-ecc"], ""),
    row(Joined, Own, Text, [ParallelJobs "-parallel-jobs=", PrintForm "--hipdrv-print="],
        "--offload-jobs=>-parallel-jobs="),
    // Hipcc's own.
    row(Flag, Clang, Unknown, [UseStaticLib "-use-staticlib", UseSharedLib "-use-sharedlib",
        UseFastMath "-use_fast_math", ShortVersion "--short-version", CxxFlags "--cxxflags",
        LdFlags "--ldflags", FunctionCalls "--hipcc-func-supp", NoFunctionCalls "--hipcc-no-func-supp"], ""),
    row(Joined, Clang, Unknown, [HipccVerbose "--hipcc-verbose=", OtherHipcc "--hipcc",
        AmdgpuTarget "--amdgpu-target=", HsaCodeObjectVersion "--amdhsa-code-object-version="], ""),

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
    row(JoinedOrNext, Clang, HiddenSearch, [], "-F -iframework -iframeworkwithsysroot -iprefix -iwithprefix \
        -iwithprefixbefore -iwithsysroot"),
    row(Flag, Clang, HiddenSearch, [], "-fms-compatibility"),
    row(JoinedOrNext, Clang, HiddenInput, [], "-ivfsoverlay -vfsoverlay --vfsoverlay -iapinotes-modules"),
    row(Flag, Clang, HiddenInput, [], "-fmodules -fcxx-modules -fimplicit-module-maps -fbuiltin-module-map \
        -fmodule-output -fmodule-header -fapinotes -fapinotes-modules -fno-integrated-as -I- -MG \
        -fdepfile-entry"),

    // Options whose text is all that counts.
    row(Flag, Clang, Text, [NoWarnings "-w", NoGpuInc "-nogpuinc", NoGpuLib "-nogpulib", GpuLib "--offloadlib",
        NoHipWrapperInc "-nohipwrapperinc", NoNewDriver "--no-offload-new-driver",
        NewDriver "--offload-new-driver",
        QuietUnused "-Qunused-arguments", NoSplitDwarf "-gno-split-dwarf", NoLto "-fno-lto",
        NoOffloadLto "-fno-offload-lto", NoTestCoverage "-fno-test-coverage",
        NoProfileArcs "-fno-profile-arcs", NoOptimizationRecord "-fno-save-optimization-record",
        RelaxAll "-mrelax-all", NoRelaxAll "-mno-relax-all", M32 "-m32",
        NoCanonicalPrefixes "-no-canonical-prefixes",
        FunctionSections "-ffunction-sections", NoFunctionSections "-fno-function-sections",
        DataSections "-fdata-sections", NoDataSections "-fno-data-sections"],
        "-pedantic -pedantic-errors -pthread -pipe -nocudainc>-nogpuinc --no-offload-inc>-nogpuinc \
        -nocudalib>-nogpulib --no-offloadlib>-nogpulib -Qn -Qy -pg -P -C -CC -dM -dD \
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
        AnalysisRemarks "-Rpass-analysis=", RandomSeed "-frandom-seed=",
        GccToolchain "--gcc-toolchain=", DeviceLib "--hip-device-lib="],
        "--optimize=>-O --std=>-std= -stdlib= --stdlib=>-stdlib= --gcc-install-dir= \
        --gcc-triple= -mabi= -mcmodel= -mfpmath= -masm= -mprefer-vector-width= -mtls-dialect= \
        -mprintf-kind= --gpu-max-threads-per-block= -fgpu-default-stream= \
        -fgpu-inline-threshold= --hip-version= --hip-device-lib-path=>--rocm-device-lib-path= \
        -fvisibility= -ffp-contract= -ffp-model= -ffp-exception-behavior= \
        -ffp-eval-method= -fdenormal-fp-math= -fdenormal-fp-math-f32= -fcomplex-arithmetic= \
        -fexcess-precision= -fno-sanitize= -fsanitize-recover= -fno-sanitize-recover= -fsanitize-trap= \
        -fno-sanitize-trap= -fsanitize-coverage= -fsanitize-address-use-after-return= \
        -ftls-model= -ftrivial-auto-var-init= -fclang-abi-compat= -fgnuc-version= \
        -fopenmp= -fprofile-generate= -fprofile-instr-generate= -fprofile-update= \
        -fexec-charset= -fveclib= -flax-vector-conversions= -fcrash-diagnostics= -fcrash-diagnostics-dir= \
        -fembed-bitcode= --param= -resource-dir= --prefix=>-B"),
    row(JoinedOrNext, Clang, Text, [ToolPrefix "-B"], ""),
    row(Next, Clang, Text, [], "-target>--target= --std>-std= --stdlib>-stdlib= --param -resource-dir --prefix>-B \
        -fdebug-compilation-dir>-fdebug-compilation-dir= -mthread-model -meabi -ftrapv-handler \
        -fnew-alignment"),
    row(Flag, Clang, Messages, [Werror "-Werror", NoWerror "-Wno-error",
        WarnOfUnused "-Wunused-command-line-argument", NoWarnOfUnused "-Wno-unused-command-line-argument",
        FailOnUnused "-Werror=unused-command-line-argument",
        NoFailOnUnused "-Wno-error=unused-command-line-argument", ShowHotness "-fdiagnostics-show-hotness"], ""),
    row(Joined, Clang, Messages, [HotnessThreshold "-fdiagnostics-hotness-threshold="],
        "-W -R -fdiagnostics- -fno-diagnostics- -fmessage-length= -ferror-limit= -fshow-overloads="),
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

    // Options for other tools. The values of `-Wp,` and `-Wa,` are lists.
    row(Next, Clang, Inner(Llvm), [Mllvm "-mllvm"], ""),
    row(Joined, Clang, Inner(Llvm), [], "-mllvm=>-mllvm"),
    row(Next, Clang, Inner(FrontEnd), [Xclang "-Xclang"], ""),
    row(Joined, Clang, Inner(FrontEnd), [], "-Xclang=>-Xclang"),
    row(Next, Clang, Inner(Preprocessor), [], "-Xpreprocessor"),
    row(Joined, Clang, Inner(Preprocessor), [Wp "-Wp,"], ""),
    row(Next, Clang, Inner(Assembler), [], "-Xassembler"),
    row(Joined, Clang, Inner(Assembler), [Wa "-Wa,"], ""),

    row(Flag, Clang, Report, [Coverage "--coverage", TestCoverage "-ftest-coverage",
        ProfileArcs "-fprofile-arcs", StackUsage "-fstack-usage"],
        "-coverage>--coverage -fsave-optimization-record>-fsave-optimization-record= -H"),
    row(Joined, Clang, Report, [OptimizationRecord "-fsave-optimization-record=",
        OptimizationRecordFile "-foptimization-record-file=",
        OptimizationRecordPasses "-foptimization-record-passes=", ProfileDir "-fprofile-dir="], ""),
    row(Flag, Clang, SideOutput, [], "-ftime-report -ftime-trace>-ftime-trace= -fproc-stat-report"),
    row(Joined, Clang, SideOutput, [TimeTrace "-ftime-trace="], "-fproc-stat-report= -ftime-report="),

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
        -extract-api -module-file-info -verify-pch -rewrite-objc -rewrite-legacy-objc --migrate -fmodules-driver"),
    row(Flag, OTHER_OFFLOAD, Unknown, [],
        "--offload-link --hipstdpar -fsycl -foffload-via-llvm -fno-offload-via-llvm"),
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
        -multiply_defined -multiply_defined_unused -object-file-name --output-class-directory \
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

/// Which of the options that fit a row's patterns the row is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Values {
    Any,
    /// Those that cannot name a file, since they have no value, or a number or a boolean. One whose value is a
    /// plain word has the effect `Word`.
    NoFile,
}

/// Each row gives the effect of the options of some tools that fit its patterns. The first row that fits
/// counts. An option that none fits is `Unknown`.
#[rustfmt::skip]
pub const OPEN_ROWS: &[(&[Tool], Values, Effect, &str)] = &[
    (&[FrontEnd, Preprocessor, Assembler, Llvm, Lld], Values::Any, Plugin,
        "-load --load -load=* --load=* -load-pass-plugin* --load-pass-plugin* -fpass-plugin=* \
        -plugin --plugin -plugin=* --plugin=*"),

    (&[ClangDriver, FrontEnd, Preprocessor, Assembler], Values::NoFile, Text, "-f* -m* *=*"),
    (&[FrontEnd, Preprocessor, Assembler], Values::Any, Text, "-D* -U* --noexecstack"),
    (&[FrontEnd], Values::Any, Text, "-disable-* -W*"),

    // LLVM has options that print or save something, with no value to show it.
    (&[Llvm], Values::NoFile, Text, "* !*dump* !*dot-* !*view-* !*stats* !*time-* !*-file !*-filename !*-path !*-dir !*-output"),

    (&[Lld], Values::Any, Plugin, "--plugin-opt=-load* --plugin-opt=--load*"),
    (&[Lld], Values::Any, Inner(Llvm), "-plugin-opt=-*"),
    (&[Lld], Values::NoFile, Text, "--lto-* !*emit*"),
    (&[Lld], Values::Any, Text,
        "--build-id --build-id=md5 --build-id=sha1 --build-id=fast --build-id=none --gc-sections \
        --no-gc-sections -s -S --strip-all --strip-debug --whole-archive --no-whole-archive --fatal-warnings"),
];

/// Defines `Trait`, with the patterns of each.
macro_rules! traits {
    ($($(#[$doc:meta])* $name:ident $patterns:literal,)*) => {
        /// A family of options, listed in `ROWS` or not, that have something in common.
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Trait {
            $($(#[$doc])* $name,)*
        }

        impl Trait {
            pub(super) fn patterns(self) -> &'static str {
                match self {
                    $(Self::$name => $patterns,)*
                }
            }
        }
    };
}

traits! {
    // Options of clang's driver.
    /// It chooses a processor or one of its features.
    Machine "-m*",
    /// The output depends on the processor of this machine.
    UsesOwnCpu "*=native*",
    /// It decides which GCC clang takes its C++ library from.
    ChoosesGcc "--gcc-* --sysroot=* --target=*",
    DropsStandardHeaders "-nostd*inc*",
    /// It only tells clang what to call the checkout's folders.
    NamesOwnFolder "-fdebug-prefix-map=* -ffile-prefix-map=* -fmacro-prefix-map=* -fcoverage-prefix-map=* \
        -fdebug-compilation-dir -fdebug-compilation-dir=* -ffile-compilation-dir=* -fcoverage-compilation-dir=*",
    /// It needs its GPU after `=`, though it looks as if the GPU could follow.
    LacksGpu "--offload-arch --cuda-gpu-arch",
    /// Its value is for the linker of AMD's GPUs.
    ForGpuLinker "-Xoffload-linker -Xoffload-linker-amdg*",
    MayShapeDeviceLink "-f* -g* -m* -O* -Rpass*",
    SetsDebugLevel "-g --debug -g0 -g1 -g2 -g3 -ggdb -ggdb0 -ggdb1 -ggdb2 -ggdb3 -gdwarf* -gline-* -glldb* \
        -gsce* -gmlt* -gfull*",
    /// It sets a level of debug information that leaves nothing for a `.dwo` file.
    LeavesNoDwarfToSplit "-g0 -ggdb0 -gline-directives-only",
    /// It is the start of an argument that goes on with the path of a header, or of a folder of them.
    BeforeHeaderPath "-I -isystem -iquote -idirafter -include",
    /// It is the start of an argument that goes on with the path of a folder of libraries or tools.
    BeforeLibraryPath "-L -B -F",

    /// It makes code count its runs, which takes a runtime.
    CountsRuns "-fprofile-instr-generate* -fprofile-generate* -fcs-profile-generate* -fcoverage-mapping \
        -fcoverage-mcdc -ftemporal-profile -fprofile-continuous",
    /// It adds a fuzzer's hooks.
    HooksEdges "-fsanitize-coverage*",
    ChecksAddresses "-fsanitize=*address*",
    /// It needs a runtime, or a kind of code, that a GPU may lack.
    NeedsHostRuntime "-finstrument-function* -fxray-instrument -fpatchable-function-entry=* -fmemory-profile \
        -fmemory-profile=* -fsplit-stack -fsplit-machine-functions -fbasic-block-* -mtls-dialect=* -mtls-size=* -p",
    ChoosesGpuLibraries "--rocm-* --hip-path=* --hip-version=* --hip-device-lib* --gpu-instrument-lib=* \
        -resource-dir* -mcode-object-version=*",

    // Options of the driver or of the front end.
    EmbedsBitcode "-fembed-bitcode*",
    MapsPaths "-f*-prefix-map=* --*-prefix-map=*",
    MakesRelocatableCode "-fgpu-rdc",
    Sanitizes "-fsanitize*",
    Profiles "-f*profile-*",
    WarnsOfUnusedMacros "*unused-macros* -Weverything",
    /// It changes what `-E` prints, or puts into the output what `-E` does not print.
    BeyondPreprocessedText "-P -C -CC -dM -dD -fminimize-whitespace -fuse-line-directives -fdirectives-only \
        -frewrite-includes -fkeep-system-includes -fdebug-macro -g3 -ggdb3",
    /// With it directives are not what they seem, or a precompiled header hides messages or code.
    BreaksHeaderReuse "-trigraphs -ftrigraphs -ansi -include-pch -Wsystem-headers -femit-all-decls \
        -fkeep-static-consts -fdelayed-template-parsing -fno-eliminate-unused-debug-types -fgpu-defer-diag \
        -fdiagnostics-absolute-paths -fcoverage-mapping -fpch-preprocess -fno-show-source-location",
    /// It keeps hipdrv from seeing a compile's IR, or the output from following from that IR.
    HidesIr "-print* -*-print* -disable-llvm* -*-disable-llvm* -fembed-bitcode* -*-fembed-bitcode* \
        !-fdiagnostics* !-I* !-D*",

    // Options of any tool.
    /// Its name says that its value is a file, which it may write.
    NamesFile "*file*=* *path*=* *dir*=* *output*=* *-out=* *prefix*=* *export*=* *write*=* *module*=* \
        *-log*=* *cache*=* *save*=* *report*=*",

    // Options behind `-Xclang`.
    SetsMacroOrFeature "-f* -m* -D* -U*",
    BringsGpuCode "-fcuda-include-gpubinary* -foffload-include-binary* -fembed-offload-object=*",
    IncludesHeader "-include",
    IncludesPch "-include-pch",
    EmitsPch "-emit-pch",

    // Arguments of the device link.
    LldLlvmOption "-mllvm=*",
    LldPartitions "--lto-partitions=*",
    LldReadsProfile "*-profile*",
    LldReadsLibrary "-l*",
    LldInput "* !-*",
    /// Hipdrv writes it in its own way, or for another GPU, and so does not copy it from clang's line.
    LldWrittenByHipdrv "-plugin-opt=mcpu=* -plugin-opt=O* --lto-CGO* -plugin-opt=-mattr=* -plugin-opt=dwo_dir=* \
        -plugin-opt=opt-remarks-* --whole-archive* --no-whole-archive*",

    // Arguments of the host's linker. Those that decide which files it reads are in `inputs/search.rs`.
    LinkerDepfile "--dependency-file --dependency-file=*",
    LinkerScript "-T* --script*",
    /// It makes the linker write a file that is named after the output, or that holds its name.
    LinkerRecordsOutput "-*Map* -*save-temps* -*time-trace*",
}
