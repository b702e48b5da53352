#!/bin/sh
# A rustc wrapper that adds libFuzzer's coverage to this project's crates alone, so the others need
# no second build. There is no sanitizer: that needs nightly, and the parsers are safe code.
case "${CARGO_PKG_NAME:-}" in
throttle-*)
    exec "$@" -Cdebug-assertions -Cpasses=sancov-module \
        -Cllvm-args=-sanitizer-coverage-level=4 \
        -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
        -Cllvm-args=-sanitizer-coverage-pc-table \
        -Cllvm-args=-sanitizer-coverage-trace-compares
    ;;
*) exec "$@" ;;
esac
