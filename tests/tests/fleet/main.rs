//! Daemons in namespaces under one policy, through a real etcd.

mod access;
mod outages;
mod policy;
mod pushing;
mod quotas;

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// Of a command that must fail with `code` and say `cause`.
#[track_caller]
fn assert_fails(output: &std::process::Output, code: i32, cause: &str) {
    assert_has(&throttle_tests::stderr(output), cause);
    assert_eq!(output.status.code(), Some(code));
}
