name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    container: debian:12
    timeout-minutes: 60
    steps:
      - run: apt-get update && apt-get install -y --no-install-recommends bzip2 ca-certificates git
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  windows:
    runs-on: windows-latest
    timeout-minutes: 45
    defaults:
      run:
        shell: msys2 {0}
    steps:
      - uses: actions/checkout@v4
      - uses: msys2/setup-msys2@v2
        with:
          msystem: CLANG64
          install: git
          pacboy: clang:p cmake:p gtest:p llvm-openmp:p ninja:p
      - run: cmake -S . -B build -G Ninja -DSLUICE_BUILD_EXAMPLES=ON
      - run: cmake --build build
      - run: ctest --test-dir build --output-on-failure --no-tests=error

  # The test suite reads Linux's /proc, so this runs the examples.
  macos:
    runs-on: macos-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: brew install libomp
      - run: cmake -S . -B build -DBUILD_TESTING=OFF -DSLUICE_BUILD_EXAMPLES=ON -DSLUICE_CUDA=OFF -DSLUICE_CONDA=OFF -DOpenMP_ROOT="$(brew --prefix libomp)"
      - run: cmake --build build --parallel 3 --target sluice_examples
      - run: ctest --test-dir build --output-on-failure --no-tests=error
