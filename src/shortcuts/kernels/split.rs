//! Turns an optimized module's text into its object: from the cache, in parts, or else whole.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, bail};
use bstr::ByteSlice;
use futures_util::future::{try_join, try_join_all};
use serde::{Deserialize, Serialize};

use super::frame::{self, Frame};
use super::generator::Generator;
use super::join::join;
use super::key::Keys;
use super::layout::{Layout, lay_out};
use super::part::{Part, Wanted, cut};
use super::piece::{Piece, take_pieces};
use super::portable;
use super::program::Program;
use super::whole::Whole;
use crate::cache::{Cache, Key, Record};
use crate::events::Purpose;
use crate::exec::{JobContext, Process, SelfContained};
use crate::formats::llvm::module::Module;
use crate::job::{Arg, Command, JobKind, args};
use crate::sys::disk::{Input, has_text};
use crate::sys::process::{Exit, Finished};

pub const GENERATE: Purpose = Purpose("generate");
/// A megabyte of IR text takes the code generator a second or two, and starting one a twentieth of a second.
pub const LEAST_MODULE_SIZE: usize = 200 << 10;
const PART_SIZE_WITH_IDLE_CORES: usize = 300 << 10;
const PART_SIZE_ON_A_FULL_MACHINE: usize = 2500 << 10;
/// Size tells a part's cost only roughly, so each core gets several.
const PARTS_PER_CORE: usize = 4;
const PARTS_ON_A_CLUSTER: usize = 64;
const BASE_MEMORY: u64 = 120 << 20;
const MEMORY_PER_BYTE: u64 = 50;
/// In a part, every relocation then shows which function or variable it means.
const OWN_SECTIONS: [&str; 2] = ["-ffunction-sections", "-fdata-sections"];

#[derive(Clone, Serialize, Deserialize)]
pub struct StoredPiece {
    piece: Piece,
    /// Its share of the time that its part took, by size.
    time: Duration,
}

impl Record for StoredPiece {
    const NAME: &'static str = "kernel";
    const VERSION: u32 = 1;
    const IS_SHARED: bool = true;
}

pub type NewPieces = Vec<(Key<StoredPiece>, StoredPiece)>;

pub struct KernelCost {
    pub name: String,
    pub time: Duration,
    pub is_cached: bool,
}

#[derive(Default)]
pub struct Generated {
    pub object: Vec<u8>,
    /// Why the module was generated whole, if it was.
    pub whole: Option<Whole>,
    pub kernels: Vec<KernelCost>,
    pub new_pieces: NewPieces,
    /// What all the processes took together.
    pub time: Duration,
    pub exit: Exit,
}

/// Runs clang with one set of options for one job.
pub struct Splitter<'s, 'a> {
    pub context: &'s JobContext<'a>,
    pub generator: &'s Generator,
    pub purpose: Purpose,
    /// Pieces are looked for here.
    pub cache: Option<&'s Cache>,
    pub part_size: Option<usize>,
}

/// A file that a process made. It is removed when this is dropped.
pub struct Made {
    pub file: tempfile::TempPath,
    pub finished: Finished,
}

impl Generated {
    pub fn add_cost(&mut self, finished: &Finished) {
        self.time += finished.time;
        self.exit.cpu_time += finished.exit.cpu_time;
        self.exit.peak_memory = self.exit.peak_memory.max(finished.exit.peak_memory);
    }
}

/// Counts the threads that Linux has ready to run. This one is among them, and is about to wait.
fn has_idle_cores(cores: usize) -> bool {
    let load = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let ready = load.split([' ', '/']).nth(3).and_then(|count| count.parse::<usize>().ok());
    ready.is_some_and(|ready| ready <= cores)
}

impl<'a> Splitter<'_, 'a> {
    /// Fails with a [`Whole`] if the job has to run plainly.
    pub async fn generate(&self, ir: &Path) -> Result<Generated> {
        let input = Input::open(ir)?;
        let text: &[u8] = &input;
        let module = Module::read(text).map_err(Whole::from)?;
        portable::check(&module)?;
        if self.context.task.job.kind() == JobKind::Compile {
            portable::check_uses(&module)?;
        }
        let reason = if self.part_size.is_none() && text.len() < LEAST_MODULE_SIZE {
            Whole::Small
        } else {
            match self.by_kernel(&module).await {
                Ok(generated) => return Ok(generated),
                Err(error) => error.downcast()?,
            }
        };
        if matches!(reason, Whole::Messages | Whole::Killed) {
            bail!(reason);
        }
        let made = self.emit_object(ir, &[]).await?;
        let mut generated =
            Generated { object: fs::read(&made.file)?, whole: Some(reason), ..Generated::default() };
        generated.add_cost(&made.finished);
        Ok(generated)
    }

    async fn by_kernel(&self, module: &Module<'_>) -> Result<Generated> {
        let (program, sections) = (Program::new(module)?, self.generator.sections());
        if program.kernel_count() == 0 {
            bail!(Whole::Small);
        }
        let (keys, all) = (Keys::new(&program), Wanted::all(&program, sections));
        let mut generated = Generated::default();
        let frame = async { self.emit_written(|out| frame::write(&program, sections, out), &[]).await };
        // The frame is asked for last, and so fills a gap after the largest parts have started.
        let (found, frame) = try_join(self.pieces(&program, &keys, &all, &mut generated), frame).await?;
        generated.add_cost(&frame.finished);
        for (function, (stored, is_cached)) in program.functions.iter().zip(&found) {
            if function.is_kernel {
                let name = function.name.to_str_lossy().into_owned();
                generated.kernels.push(KernelCost { name, time: stored.time, is_cached: *is_cached });
            }
        }
        let mut pieces: Vec<Piece> = found.into_iter().map(|(stored, _)| stored.piece).collect();
        // Each round settles at least the first function that it asks for.
        for _ in 0..=pieces.len() {
            match lay_out(&program, sections, &pieces)? {
                Layout::Misplaced(wanted) => {
                    let found = self.pieces(&program, &keys, &wanted, &mut generated).await?;
                    for (wanted, (stored, _)) in wanted.iter().zip(found) {
                        pieces[wanted.function] = stored.piece;
                    }
                }
                Layout::Done(placements) => {
                    let frame = Frame::read(&program, &fs::read(&frame.file)?)?;
                    generated.object =
                        join(&program, &frame, &pieces, &placements)?.write().map_err(Whole::from)?;
                    return Ok(generated);
                }
            }
        }
        bail!(Whole::unexpected(super::layout::TEXT))
    }

    /// Returns a piece for each of `wanted`, and whether the cache had it.
    async fn pieces(
        &self,
        program: &Program<'_>,
        keys: &Keys<'_>,
        wanted: &[Wanted],
        generated: &mut Generated,
    ) -> Result<Vec<(StoredPiece, bool)>> {
        let clang = self.context.session.toolchain.clang_identity();
        let key_of = |&wanted: &Wanted| Key::<StoredPiece>::new(&(clang, self.generator, keys.of(wanted)));
        let cached = match self.cache {
            Some(cache) => cache.get_all(&wanted.iter().map(key_of).collect::<Vec<_>>()),
            None => vec![None; wanted.len()],
        };
        let missing = wanted.iter().zip(&cached).filter(|(_, cached)| cached.is_none());
        let missing: Vec<Wanted> = missing.map(|(&wanted, _)| wanted).collect();
        let size = missing.iter().map(|wanted| program.functions[wanted.function].size).sum();
        let parts = cut(program, &missing, self.part_count(size));
        let made = parts.iter().map(|part| self.emit_written(|out| part.write(program, out), &OWN_SECTIONS));
        let made = try_join_all(made.collect::<Vec<_>>()).await?;

        let mut new = vec![None; program.functions.len()];
        for (part, made) in parts.iter().zip(made) {
            generated.add_cost(&made.finished);
            for (wanted, stored) in part.wanted.iter().zip(stored_pieces(program, part, &made)?) {
                generated.new_pieces.push((key_of(wanted), stored.clone()));
                new[wanted.function] = Some(stored);
            }
        }
        let found = wanted.iter().zip(cached).map(|(wanted, cached)| match cached {
            Some(stored) => (stored, true),
            None => (new[wanted.function].take().expect("some part has each wanted function"), false),
        });
        Ok(found.collect())
    }

    /// How a module is cut changes only the time that it takes.
    fn part_count(&self, size: usize) -> usize {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let (part_size, most) = match self.part_size {
            Some(part_size) => (part_size, usize::MAX),
            None if self.context.session.cluster.is_some() => {
                (PART_SIZE_ON_A_FULL_MACHINE / 2, PARTS_ON_A_CLUSTER)
            }
            None if cores == 1 => return 1,
            None if has_idle_cores(cores) => (PART_SIZE_WITH_IDLE_CORES, PARTS_PER_CORE * cores),
            None => (PART_SIZE_ON_A_FULL_MACHINE, PARTS_PER_CORE * cores),
        };
        (size / part_size).clamp(1, most)
    }

    async fn emit_written(
        &self,
        write: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
        options: &[&str],
    ) -> Result<Made> {
        let ir = tempfile::TempPath::try_from_path(self.context.new_file("ll"))?;
        let mut out = BufWriter::new(File::create(&ir)?);
        write(&mut out)?;
        out.flush()?;
        drop(out);
        self.emit_object(&ir, options).await
    }

    async fn emit_object(&self, ir: &Path, options: &[&str]) -> Result<Made> {
        self.clang(&[&["-emit-obj", "-disable-llvm-passes"], options, &["-x", "ir"]].concat(), ir).await
    }

    /// Runs clang on one file, with the generator's options and `action`.
    pub async fn clang(&self, action: &[&str], input: &Path) -> Result<Made> {
        let output = self.context.new_file("out");
        let args = self.generator.line(action).into_iter().map(Arg::from).chain(args!["-o", &output, input]);
        let program = PathBuf::from(&self.context.session.toolchain.facts.real_clang);
        let size = input.metadata()?.len();
        let files = SelfContained { inputs: vec![input.into()], output: output.clone() };
        let process = Process {
            memory: BASE_MEMORY + size * MEMORY_PER_BYTE,
            // A small job is done here before a cluster has answered.
            self_contained: Some(files)
                .filter(|_| size >= self.part_size.unwrap_or(LEAST_MODULE_SIZE) as u64),
            ..self.context.process(self.purpose, &Command { program, args: args.collect(), stdin: None })
        };
        self.silently(process, output).await
    }

    /// Fails with a [`Whole`] unless the process succeeds and prints nothing.
    pub async fn silently(&self, process: Process<'a>, output: PathBuf) -> Result<Made> {
        let ran = self.context.run(process).await?;
        if ran.finished.exit.status.code().is_none() {
            bail!(Whole::Killed);
        }
        if !ran.succeeded() || has_text(&ran.stderr) || has_text(&ran.stdout) {
            bail!(Whole::Messages);
        }
        Ok(Made { file: tempfile::TempPath::try_from_path(output)?, finished: ran.finished })
    }
}

fn stored_pieces(program: &Program, part: &Part, made: &Made) -> Result<Vec<StoredPiece>> {
    let pieces = take_pieces(program, part, &fs::read(&made.file)?)?;
    // A process on the cluster tells no CPU time.
    let Finished { time, exit: Exit { cpu_time, .. }, .. } = made.finished;
    let total = if cpu_time.is_zero() { time } else { cpu_time };
    let with_time = |(piece, wanted): (Piece, &Wanted)| {
        let share = program.functions[wanted.function].size as f64 / part.size as f64;
        StoredPiece { piece, time: total.mul_f64(share) }
    };
    Ok(pieces.into_iter().zip(&part.wanted).map(with_time).collect())
}

#[cfg(test)]
mod tests {
    use super::super::piece::{Kernel, Linkage, Reference, Target};
    use super::*;

    #[test]
    fn a_record_keeps_its_bytes() {
        let symbol = Linkage { info: 1, other: 2 };
        let counts = vec![(".num_vgpr".into(), 3)];
        let piece = Piece {
            section_prefix: ".text.".into(),
            section_flags: 4,
            group_flags: Some(5),
            section_alignment: 6,
            alignment: 7,
            offset: 8,
            symbol,
            code: "code".into(),
            references: vec![Reference { offset: 9, kind: 10, target: Target::Variable(11), addend: -12 }],
            kernel: Some(Kernel {
                descriptor: "d".into(),
                descriptor_symbol: symbol,
                counts,
                metadata: "m".into(),
            }),
            unwind: Some("u".into()),
            callee_order: vec![1, 0],
            target: [13; 32],
        };
        crate::cache::assert_pinned(&StoredPiece { piece, time: Duration::from_millis(14) });
    }
}
