//! What a process and the machine use, from `/proc`.

use std::{fs, time::Duration};

use testbed::Process;

/// The unit of the times in `/proc/stat` and `/proc/PID/stat`.
const TICKS_A_SECOND: f64 = 100.0;

pub fn peak_mib(process: &Process) -> f64 {
    status(process, "VmHWM:") / 1024.0
}

/// Once it has nearly stopped working, as it does when its lists have ended.
pub fn settled_peak_mib(process: &Process) -> f64 {
    loop {
        let before = cpu_time(process);
        std::thread::sleep(Duration::from_secs(3));
        process.assert_running();
        if cpu_time(process).saturating_sub(before) < Duration::from_millis(30) {
            return peak_mib(process);
        }
    }
}

/// Leaves out the binary's own pages: the kernel may drop them, which would hide a leak.
pub fn heap_and_stack_mib(process: &Process) -> f64 {
    (status(process, "RssAnon:") + status(process, "VmSwap:")) / 1024.0
}

fn status(process: &Process, field: &str) -> f64 {
    let status = fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    numbers(status.lines().find(|line| line.starts_with(field)).unwrap())[0]
}

/// Over the threads that are alive.
pub fn cpu_time(process: &Process) -> Duration {
    let threads = fs::read_dir(format!("/proc/{}/task", process.pid())).unwrap().flatten();
    let times = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
    Duration::from_secs_f64(times.map(|text| numbers(&text)[0]).sum::<f64>() / 1e9)
}

pub fn sockets(process: &Process) -> usize {
    let files = fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap().flatten();
    let targets = files.filter_map(|file| fs::read_link(file.path()).ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}

fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace().filter_map(|word| word.parse().ok()).collect()
}

/// The CPU time that the whole machine has used, and had.
pub struct Machine {
    busy: f64,
    seconds: f64,
}

impl Machine {
    pub fn now() -> Self {
        let ticks = numbers(fs::read_to_string("/proc/stat").unwrap().lines().next().unwrap());
        let [user, nice, system, _idle, _iowait, irq, softirq, stolen, ..] = ticks[..] else { panic!("/proc/stat") };
        let seconds = numbers(&fs::read_to_string("/proc/uptime").unwrap())[0];
        Self { busy: (user + nice + system + irq + softirq + stolen) / TICKS_A_SECOND, seconds }
    }

    pub fn since(&self) -> String {
        let (now, load) = (Self::now(), numbers(&fs::read_to_string("/proc/loadavg").unwrap())[0]);
        format!("{:.1} cores busy, load average {load}", (now.busy - self.busy) / (now.seconds - self.seconds))
    }
}
