name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    env:
      # These runners have KVM. Falling back to the emulated host would hide a fault.
      SANDBOXRUN_DEV_NODE: native
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # A newer clippy has newer lints, so the version is the one that Cargo.toml names.
      - name: Select Rust
        run: |
          version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
          rustup toolchain install "$version" --profile minimal --component clippy,rustfmt
          rustup default "$version"
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/sandboxrun
            ~/.cargo/registry
            target
          key: build-${{ hashFiles('Cargo.lock', 'guest/kernel/**', 'scripts/**') }}
          restore-keys: build-
      - run: .ci/run

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker build --tag sandboxrun .
      - run: docker run --rm sandboxrun sandboxrun-node-agent --help
