use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;
use std::sync::Condvar;

use futures_channel::oneshot;
use futures_util::FutureExt;
use futures_util::future::{join, join_all};

use super::*;
use crate::run::Backend;
use crate::run::pool::Pool;
use crate::run::slots::SlotLimit;
use crate::sys::lock::Claim;

/// A test that waits this long has hung.
const HUNG: Duration = Duration::from_secs(60);
const GIB: u64 = 1 << 30;

/// This backend notes the order in which jobs start, and how many ran at once.
#[derive(Default)]
struct Recorder {
    record: Mutex<Recording>,
    started: Condvar,
}

#[derive(Default)]
struct Recording {
    order: Vec<String>,
    running: usize,
    most_running: usize,
}

#[derive(Clone, Default)]
struct TestJob {
    name: String,
    memory: u64,
    /// The job does not end until so many have started.
    until_started: usize,
}

fn job(name: impl ToString) -> TestJob {
    TestJob { name: name.to_string(), ..TestJob::default() }
}

impl Backend<TestJob> for Recorder {
    type Outcome = String;
    const LANE: Lane = Lane::Local;

    fn run(&self, job: TestJob) -> Result<String> {
        assert_ne!(job.name, "panics");
        let mut record = self.record.lock().unwrap();
        record.order.push(job.name.clone());
        record.running += 1;
        record.most_running = record.most_running.max(record.running);
        self.started.notify_all();
        let is_early = |record: &mut Recording| record.order.len() < job.until_started;
        assert!(!self.started.wait_timeout_while(record, HUNG, is_early).unwrap().1.timed_out());
        // A job that should not start gets the time to do so.
        thread::sleep(Duration::from_millis(2));
        self.record.lock().unwrap().running -= 1;
        Ok(job.name)
    }

    fn memory(job: &TestJob) -> u64 {
        job.memory
    }
}

impl Recorder {
    fn leaked() -> &'static Self {
        Box::leak(Box::default())
    }

    fn order(&self) -> String {
        self.record.lock().unwrap().order.join(" ")
    }
}

struct Ends {
    order: Vec<usize>,
    last_event: std::time::Instant,
}

impl Observer for Ends {
    fn ended(&mut self, index: usize, _: &Exit) -> Result<()> {
        self.order.push(index);
        Ok(())
    }

    fn running(&mut self, _: &[usize], _: usize) -> Duration {
        assert!(self.last_event.elapsed() < HUNG, "nothing woke the scheduler");
        self.last_event = std::time::Instant::now();
        HUNG
    }
}

/// Only an event can end a wait under these limits.
fn limits(local: SlotLimit, folder: &Path) -> Limits {
    let memory = Reservations::in_file(folder.join("memory"), 4 * GIB);
    Limits { local, remote: SlotLimit::Fixed(1), memory, recheck: Duration::MAX }
}

/// Returns the planned jobs whose ends were reported.
fn run_within<F: Future<Output = Result<Exit>> + Send + 'static>(
    limits: Limits,
    after: &[Vec<usize>],
    start: impl Fn(usize, Node<'static>) -> F,
) -> Result<Vec<usize>> {
    let mut ends = Ends { order: Vec::new(), last_event: std::time::Instant::now() };
    let position = |after: &Vec<usize>| Position { after: after.clone(), ..Position::default() };
    let positions: Vec<Position> = after.iter().map(position).collect();
    schedule(&positions, |index, node| Box::pin(start(index, node)), limits, &mut ends).map(|()| ends.order)
}

fn run<F: Future<Output = Result<Exit>> + Send + 'static>(
    after: &[Vec<usize>],
    slots: usize,
    start: impl Fn(usize, Node<'static>) -> F,
) -> Result<Vec<usize>> {
    let folder = tempfile::tempdir().unwrap();
    run_within(limits(SlotLimit::Fixed(slots), folder.path()), after, start)
}

#[test]
fn the_longest_goes_first_and_keeps_its_slot_for_the_jobs_that_it_adds() {
    let recorder = Recorder::leaked();
    let ended = run(&[vec![], vec![], vec![0, 1]], 1, |index, node| async move {
        let (seconds, first, then) = [(1, "a1", "a2"), (9, "b1", "b2"), (5, "c1", "c2")][index];
        node.acquire_slot(Duration::from_secs(seconds)).await;
        assert_eq!(node.run(recorder, [job(first), job("added")]).await?, [first, "added"]);
        node.run(recorder, [job(then)]).await.map(|_| Exit::default())
    });
    assert_eq!(ended.unwrap(), [0, 1, 2]);
    assert_eq!(recorder.order(), "b1 added b2 a1 added a2 c1 added c2");
}

#[test]
fn jobs_fill_the_slots_and_the_memory_and_take_no_more() {
    for (memory, width) in [(0, 3), (2 * GIB, 2), (3 * GIB, 1), (99 * GIB, 1)] {
        let recorder = Recorder::leaked();
        let start = |_, node: Node<'static>| async move {
            let jobs = vec![TestJob { memory, until_started: width, ..job("job") }; 6];
            node.run(recorder, jobs).await.map(|_| Exit::default())
        };
        run(&[vec![], vec![]], 3, start).unwrap();
        let record = recorder.record.lock().unwrap();
        assert_eq!((record.order.len(), record.most_running), (12, width));
    }
}

#[test]
fn many_runs_at_once_start_in_the_order_of_adding() {
    // Beyond 30 futures, `join_all` gives each a waker of its own.
    for count in [3, 100] {
        let recorder = Recorder::leaked();
        let start = |_, node: Node<'static>| async move {
            let outcomes = join_all((0..count).map(|number| node.run(recorder, [job(number)]))).await;
            for (number, outcome) in outcomes.into_iter().enumerate() {
                assert_eq!(outcome?, [number.to_string()]);
            }
            Ok(Exit::default())
        };
        run(&[vec![]], 1, start).unwrap();
        let numbers: Vec<String> = (0..count).map(|number| number.to_string()).collect();
        assert_eq!(recorder.order(), numbers.join(" "));
    }
}

#[test]
fn a_run_ends_when_its_own_jobs_do() {
    let recorder = Recorder::leaked();
    let start = |_, node: Node<'static>| async move {
        let slow = node.run(recorder, [TestJob { until_started: 3, ..job("slow") }]);
        let chain = async {
            node.run(recorder, [job("first")]).await?;
            node.run(recorder, [job("second")]).await
        };
        let (slow, chain) = join(slow, chain).await;
        slow.and(chain).map(|_| Exit::default())
    };
    assert_eq!(run(&[vec![]], 2, start).unwrap(), [0]);
}

#[test]
fn the_jobs_of_a_dropped_run_do_not_start() {
    let recorder = Recorder::leaked();
    let start = |_, node: Node<'static>| async move {
        assert!(node.run(recorder, [job("dropped")]).now_or_never().is_none());
        node.run(recorder, [job("kept")]).await.map(|_| Exit::default())
    };
    run(&[vec![]], 1, start).unwrap();
    assert_eq!(recorder.order(), "kept");
}

#[test]
fn one_job_fills_a_cell_while_the_others_wait_with_no_slot() {
    let (recorder, cell) = (Recorder::leaked(), Arc::new(async_lock::OnceCell::new()));
    let start = |_, node: Node<'static>| {
        let cell = cell.clone();
        async move {
            node.acquire_slot(Duration::from_secs(1)).await;
            // These two jobs need both slots.
            let fill = || node.run(recorder, vec![TestJob { until_started: 2, ..job("fill") }; 2]);
            cell.get_or_try_init(fill).await.map(|_| Exit::default())
        }
    };
    assert_eq!(run(&vec![vec![]; 40], 2, start).unwrap().len(), 40);
    assert_eq!(recorder.order(), "fill fill");
}

#[test]
fn a_wait_for_a_claim_a_channel_or_another_job_holds_no_slot() {
    let (recorder, folder) = (Recorder::leaked(), tempfile::tempdir().unwrap());
    let path = folder.path().join("lock");
    let (sender, receiver) = oneshot::channel::<()>();
    let (held, receiver) = (Mutex::new(Some((Claim::try_take(&path), sender))), Mutex::new(Some(receiver)));
    let start = |index, node: Node<'static>| {
        let path = path.clone();
        let receiver = receiver.lock().unwrap().take_if(|_| index == 1);
        let held = held.lock().unwrap().take_if(|_| index == 3);
        async move {
            node.acquire_slot(Duration::from_secs(9 - index as u64)).await;
            match index {
                0 => assert!(Claim::wait(&path, HUNG).await.is_some()),
                1 => assert!(receiver.unwrap().await.is_err()),
                2 => {
                    node.after(3).await;
                    node.after(3).await;
                }
                _ => assert!(Claim::wait(&path, Duration::from_millis(1)).await.is_none()),
            }
            node.run(recorder, [job(index)]).await?;
            drop(held);
            Ok(Exit::default())
        }
    };
    assert_eq!(run(&vec![vec![]; 4], 1, start).unwrap().len(), 4);
    assert!(recorder.order().starts_with('3'));
}

/// Each scheduler here stands for a process.
#[test]
fn schedulers_that_share_slots_or_memory_wake_each_other() {
    for (slots, memory) in [(1, 0), (8, 3 * GIB)] {
        let (recorder, folder) = (Recorder::leaked(), tempfile::tempdir().unwrap());
        let build = || {
            let pool = Pool::in_file(folder.path().join("slots"), slots);
            let limits = limits(SlotLimit::Strict(pool), folder.path());
            let start = |_, node: Node<'static>| async move {
                let jobs = vec![TestJob { memory, ..job("job") }; 3];
                node.run(recorder, jobs).await.map(|_| Exit::default())
            };
            run_within(limits, &[vec![]], start).unwrap();
        };
        thread::scope(|scope| (0..8).for_each(|_| _ = scope.spawn(build)));
        let record = recorder.record.lock().unwrap();
        assert_eq!((record.order.len(), record.most_running), (24, 1));
    }
}

#[test]
fn a_failure_or_a_panic_starts_nothing_more() {
    let failed = Exit { status: ExitStatus::from_raw(256), ..Exit::default() };
    assert_eq!(run(&[vec![], vec![0]], 1, |_, _| async move { Ok(failed) }).unwrap(), [0]);
    let recorder = Recorder::leaked();
    let start = |_, node: Node<'static>| async move {
        node.run(recorder, [job("panics")]).await.map(|_| Exit::default())
    };
    assert!(run(&[vec![], vec![0]], 1, start).unwrap_err().to_string().contains("internal error"));
}

#[test]
fn a_failure_frees_what_a_later_job_holds_and_lets_earlier_ones_finish() {
    let failed = Exit { status: ExitStatus::from_raw(256), ..Exit::default() };
    let lock = Arc::new(async_lock::Mutex::new(()));
    let held = Mutex::new(lock.try_lock_arc());
    let start = |index, node: Node<'static>| {
        let (lock, held) = (lock.clone(), held.lock().unwrap().take_if(|_| index == 2));
        async move {
            let _held = held;
            match index {
                0 => {
                    node.after(2).await;
                    drop(lock.lock().await);
                }
                1 => return Ok(failed),
                2 => std::future::pending().await,
                _ => {}
            }
            Ok(Exit::default())
        }
    };
    assert_eq!(run(&vec![vec![]; 4], 1, start).unwrap(), [0, 1]);
}
