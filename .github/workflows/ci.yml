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
      - run: apt-get update && apt-get install -y --no-install-recommends ca-certificates git
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run

  # The test suite needs Linux, so these two run the examples.
  windows:
    runs-on: windows-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: cmake -S . -B build -DBUILD_TESTING=OFF -DBUILD_SHARED_LIBS=OFF -DSLUICE_BUILD_EXAMPLES=ON -DSLUICE_CUDA=OFF -DSLUICE_CONDA=OFF
      - run: cmake --build build --config Release --parallel --target sluice_examples
      - run: ctest --test-dir build --build-config Release --output-on-failure --no-tests=error

  macos:
    runs-on: macos-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: brew install libomp
      - run: cmake -S . -B build -DBUILD_TESTING=OFF -DSLUICE_BUILD_EXAMPLES=ON -DSLUICE_CUDA=OFF -DSLUICE_CONDA=OFF -DOpenMP_ROOT="$(brew --prefix libomp)"
      - run: cmake --build build --parallel 3 --target sluice_examples
      - run: ctest --test-dir build --output-on-failure --no-tests=error
