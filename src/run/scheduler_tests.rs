use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Mutex;

use super::*;
use crate::run::Backend;
use crate::run::slots::Limit;

/// Notes the order of jobs, and how many ran at once.
#[derive(Default)]
struct Recorder {
    order: Mutex<Vec<String>>,
    now_and_most: Mutex<(usize, usize)>,
}

impl<'a> Backend<(&'a str, u64)> for Recorder {
    type Outcome = usize;
    const LANE: Lane = Lane::Local;

    fn run(&self, (name, _): (&'a str, u64)) -> Result<usize> {
        assert_ne!(name, "panics");
        self.order.lock().unwrap().push(name.into());
        let add = |step: isize| {
            let (now, most) = &mut *self.now_and_most.lock().unwrap();
            *now = now.checked_add_signed(step).unwrap();
            *most = (*most).max(*now);
        };
        add(1);
        std::thread::sleep(Duration::from_millis(5));
        add(-1);
        Ok(name.len())
    }

    fn memory(job: &(&'a str, u64)) -> u64 {
        job.1
    }
}

impl Observer for Vec<usize> {
    fn ended(&mut self, index: usize, _: &Exit) -> Result<()> {
        self.push(index);
        Ok(())
    }

    fn running(&mut self, _: &[usize]) -> Duration {
        Duration::MAX
    }
}

/// Returns the planned jobs in the order of their ends.
fn run<'a, F: Future<Output = Result<Exit>> + Send + 'a>(
    after: &[Vec<usize>],
    slots: usize,
    start: impl Fn(usize, Node<'a>) -> F,
) -> Result<Vec<usize>> {
    let folder = tempfile::tempdir().unwrap();
    let memory = Reservations::in_file(folder.path().join("slots"), 4 << 30);
    let limits = Limits { local: Limit::Fixed(slots), remote: Limit::Fixed(1), memory };
    let mut ended = Vec::new();
    schedule(after, |index, node| Box::pin(start(index, node)), limits, &mut ended).map(|()| ended)
}

#[test]
fn the_longest_goes_first_and_keeps_its_slot_for_the_jobs_that_it_adds() {
    let recorder: &Recorder = Box::leak(Box::default());
    let ended = run(&[vec![], vec![], vec![0, 1]], 1, |index, node| async move {
        let (seconds, first, then) = [(1, "a1", "a2"), (9, "b1", "b2"), (5, "c1", "c2")][index];
        node.turn(Duration::from_secs(seconds)).await;
        assert_eq!(node.run(recorder, [(first, 0), ("added", 0)]).await?, [2, 5]);
        node.run(recorder, [(then, 0)]).await.map(|_| Exit::default())
    });
    assert_eq!(ended.unwrap(), [1, 0, 2]);
    assert_eq!(recorder.order.lock().unwrap().join(" "), "b1 added b2 a1 added a2 c1 added c2");
}

#[test]
fn added_jobs_keep_to_the_slots_and_to_the_memory() {
    for (memory, most) in [(0, 3), (3 << 30, 1), (99 << 30, 1)] {
        let recorder: &Recorder = Box::leak(Box::default());
        let start = |_, node: Node<'static>| async move {
            node.run(recorder, [("job", memory); 6]).await.map(|_| Exit::default())
        };
        run(&[vec![], vec![]], 3, start).unwrap();
        assert_eq!(recorder.order.lock().unwrap().len(), 12);
        assert!(recorder.now_and_most.lock().unwrap().1 <= most);
    }
}

#[test]
fn a_job_that_waits_holds_no_slot() {
    let recorder: &Recorder = Box::leak(Box::default());
    let ended = run(&[vec![], vec![]], 1, |index, node| async move {
        node.turn(Duration::from_secs(9 - index as u64)).await;
        if index == 0 {
            node.pause(Duration::from_millis(1)).await;
            node.after(1).await;
            node.after(1).await;
        }
        node.run(recorder, [("job", 0)]).await.map(|_| Exit::default())
    });
    assert_eq!(ended.unwrap(), [1, 0]);
}

#[test]
fn a_failure_or_a_panic_starts_nothing_more() {
    let failed = Exit { status: ExitStatus::from_raw(256), ..Exit::default() };
    assert_eq!(run(&[vec![], vec![0]], 1, |_, _| async move { Ok(failed) }).unwrap(), [0]);
    let recorder: &Recorder = Box::leak(Box::default());
    let start = |_, node: Node<'static>| async move {
        node.run(recorder, [("panics", 0)]).await.map(|_| Exit::default())
    };
    assert!(run(&[vec![], vec![0]], 1, start).unwrap_err().to_string().contains("internal error"));
}
