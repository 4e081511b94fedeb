//! What tests of every layer share. `tests/support` includes this file too.

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
    process::Command,
    thread,
};

/// The seed that `GEMINGA_TEST_SEED` asks for, if it is set.
pub fn chosen_seed() -> Option<u64> {
    let text = env::var("GEMINGA_TEST_SEED").ok()?;
    Some(text.parse().expect("GEMINGA_TEST_SEED is a number"))
}

/// A generator whose seed is shown on failure. `GEMINGA_TEST_SEED` sets another.
pub fn seeded(default: u64) -> fastrand::Rng {
    let seed = chosen_seed().unwrap_or(default);
    println!("GEMINGA_TEST_SEED={seed}");
    fastrand::Rng::with_seed(seed)
}

/// Says that a test cannot run on this machine, or fails it under `CI=true`.
#[track_caller]
pub fn skip(why: &str) {
    let in_ci = env::var("CI").is_ok_and(|value| value == "true");
    assert!(!in_ci, "CI may not skip this test: {why}");
    // Unlike `eprintln!`, this gets past the test runner's capture.
    let test = thread::current().name().unwrap_or_default().to_owned();
    let _ = writeln!(io::stderr(), "\nSKIPPED {test}: {why}");
}

/// Runs the calling test again in a private mount namespace with a tmpfs of this size. That run gets
/// the volume's path; the first gets `None` once the second has passed.
pub fn small_volume(megabytes: u32) -> Option<PathBuf> {
    const VARIABLE: &str = "GEMINGA_TEST_VOLUME";
    if let Some(volume) = env::var_os(VARIABLE) {
        return Some(volume.into());
    }
    let mount_point = tempfile::tempdir().unwrap();
    let script = format!(r#"mount -t tmpfs -o size={megabytes}m tmpfs "$0" && exec "$@""#);
    let on_volume = || {
        let mut command = Command::new("unshare");
        if !rustix::process::geteuid().is_root() {
            command.arg("--map-root-user");
        }
        command
            .args(["--mount", "sh", "-c", &script])
            .arg(mount_point.path());
        command
    };
    let probe = on_volume().arg("true").output();
    if !probe.as_ref().is_ok_and(|probe| probe.status.success()) {
        skip(&format!(
            "cannot mount a tmpfs in a private namespace: {probe:?}"
        ));
        return None;
    }
    let run = on_volume()
        .arg(env::current_exe().unwrap())
        .args(["--exact", thread::current().name().unwrap()])
        .env(VARIABLE, mount_point.path())
        .output()
        .unwrap();
    let output = String::from_utf8_lossy(&[run.stdout, run.stderr].concat()).into_owned();
    assert!(
        run.status.success() && output.contains("1 passed"),
        "{output}"
    );
    None
}
