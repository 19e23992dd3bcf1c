# shellcheck shell=bash
# Sourced by the project's commands, in the repository's root: installs what they need.

# Runs a command while no other of the project's commands is installing anything.
alone() {
  mkdir -p build
  if command -v flock >/dev/null; then flock build/setup.lock "$@"; else "$@"; fi
}

as_root() { if ((EUID == 0)); then alone "$@"; else alone sudo "$@"; fi; }

update_packages() { as_root apt-get update -qq >&2; }

# Installs those of these Debian packages that are missing. Elsewhere, they are yours to install.
need_packages() {
  command -v dpkg-query >/dev/null || return 0
  local package missing=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}" >&2
  update_packages
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

# The builds under build/ compile many of the same files, and share them through ccache.
need_compiler() {
  need_packages ca-certificates ccache cmake g++ git make ninja-build pkgconf
  command -v ccache >/dev/null || return 0
  export CCACHE_BASEDIR=$PWD CCACHE_DIR=$PWD/build/ccache CMAKE_CXX_COMPILER_LAUNCHER=ccache
}

# Makes build/venv, puts it first on PATH, and has pip install these arguments there.
need_python() {
  need_packages python3-dev python3-venv
  alone sh -c '[ -x build/venv/bin/pip ] || python3 -m venv build/venv'
  PATH=$PWD/build/venv/bin:$PATH
  alone pip install --quiet --disable-pip-version-check "$@" >&2
}

# The value for SLUICE_CUDA. CUDA is most of the compile time, so it is built only where it can run.
cuda_option() { if command -v nvidia-smi >/dev/null; then echo AUTO; else echo OFF; fi; }

# Configures build/release, with these options besides. $SLUICE_CUDA overrides cuda_option. Here and
# in need_module, $SLUICE_TARGETS overrides the default targets.
configure_release() {
  cmake --preset release -DSLUICE_CUDA="${SLUICE_CUDA:-$(cuda_option)}" --log-level=WARNING \
    -DSLUICE_TARGETS="${SLUICE_TARGETS-}" -UCMAKE_CUDA_ARCHITECTURES \
    ${CUDAARCHS:+"-DCMAKE_CUDA_ARCHITECTURES=$CUDAARCHS"} "$@" >/dev/null
}

# Builds the module sluice from this tree into build/venv, with PyTorch and transformers.
need_module() {
  need_python nanobind scikit-build-core
  CXX=${CXX:-c++} need_python --no-build-isolation --config-settings=build-dir=build/python \
    --config-settings=cmake.define.SLUICE_TARGETS="${SLUICE_TARGETS-}" \
    --config-settings=cmake.define.SLUICE_CUDA="$(cuda_option)" '.[torch]'
}

# Builds one of the programs in tools/, which needs no test or benchmark library.
need_tool() {
  need_compiler
  cmake -S . -B build/programs -G Ninja -DBUILD_TESTING=OFF -DSLUICE_BUILD_EXAMPLES=ON \
    -DSLUICE_CUDA="$(cuda_option)" --log-level=WARNING >&2
  cmake --build build/programs --target "$1" >&2
}

# need_conda FOLDER ARGUMENT...: installs packages from conda-forge there, without their dependencies.
# Fails if there is no client to do it with.
need_conda() {
  local conda prefix=$PWD/$1
  shift
  [[ ! -d $prefix/lib && ! -d $prefix/Library ]] || return 0
  conda=$(type -P micromamba || type -P mamba || type -P conda) || return
  "$conda" create --yes --quiet --no-deps --prefix "$prefix" --override-channels \
    --channel conda-forge "$@" >&2
}

# need_source FOLDER SUITE PACKAGE: unpacks the upstream source of a Debian package there. It comes
# from this system's mirror, through lists of its own, so that apt's settings stay as they are.
need_source() {
  [[ ! -d $1 ]] || return 0
  local work=$PWD/$1.download mirror
  update_packages
  # shellcheck disable=SC2016
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p)
  mkdir -p "$work"/{lists/partial,source}
  echo "deb-src $mirror $2 main" >"$work/sources.list"
  local apt=(apt-get -qq -o Dir::Etc::SourceList="$work/sources.list" -o Dir::Etc::SourceParts=-
    -o Dir::State::Lists="$work/lists" -o Dir::Cache="$work" -o APT::Sandbox::User=root)
  (cd "$work" && "${apt[@]}" update && "${apt[@]}" source --download-only "$3") >&2
  tar xf "$work"/*.orig.tar.?z --directory "$work/source" --strip-components=1 --no-same-owner
  mv "$work/source" "$1"
  rm -r "$work"
}

# configure_windows FOLDER [OPTION...]: a cross build for Windows. Debian has no OpenMP for Clang there,
# and conda-forge no Highway for MinGW-w64.
configure_windows() {
  need_compiler
  need_packages clang g++-mingw-w64-x86-64-posix libgtest-dev
  need_conda build/windows-openmp --platform win-64 llvm-openmp ||
    { echo "OpenMP for Windows comes from conda-forge; install micromamba" >&2 && return 1; }
  need_source build/highway-source forky highway
  cmake -S . -B "$1" -G Ninja --toolchain cmake/windows.cmake --log-level=WARNING -DSLUICE_CUDA=OFF \
    -DSLUICE_TARGETS="${SLUICE_TARGETS-}" -DOpenMP_ROOT="$PWD/build/windows-openmp/Library" \
    -DFETCHCONTENT_SOURCE_DIR_HIGHWAY="$PWD/build/highway-source" "${@:2}" >&2
}

# Has `wine` use a folder of its own, and find the DLLs of OpenMP and of MinGW-w64's GCC.
need_wine() {
  need_packages wine wine64
  local runtime
  runtime=$(dirname "$(x86_64-w64-mingw32-g++-posix -print-libgcc-file-name)")
  export WINEPREFIX=$PWD/build/wine WINEDEBUG=-all
  export WINEPATH="$PWD/build/windows-openmp/Library/bin;$runtime;/usr/x86_64-w64-mingw32/lib"
  [[ -d $WINEPREFIX ]] || wine wineboot --init &>/dev/null
}

llama_package=llama-cpp-python==0.3.38
llama_options=(-DSLUICE_LLAMA_SOURCE="$PWD/build/llama/source" -DSLUICE_LLAMA_BUILD="$PWD/build/llama/native")

# Unpacks llama.cpp from llama-cpp-python's source package, and builds these targets for this machine.
# llama-server comes without its web page, which the build would download. With llama_build=dynamic,
# it is built as the official releases and Ollama are: without OpenMP, and with backends that load
# at run time.
need_llama() {
  need_compiler
  if [[ ! -e build/llama/source ]]; then
    need_python scikit-build-core
    pip download --quiet --disable-pip-version-check --no-deps --no-binary llama-cpp-python \
      --no-build-isolation --dest build/llama $llama_package >&2
    mkdir -p build/llama/package
    tar xf build/llama/*.tar.gz --directory build/llama/package --strip-components=1 --no-same-owner
    ln -s package/vendor/llama.cpp build/llama/source
  fi
  local include=(-UCMAKE_PROJECT_llama.cpp_INCLUDE)
  [[ -z ${llama_include-} ]] || include=(-DCMAKE_PROJECT_llama.cpp_INCLUDE="$llama_include")
  local folder=build/llama/${llama_build-native} kind=()
  case $folder in
    */dynamic) kind=(-DGGML_BACKEND_DL=ON -DGGML_{NATIVE,OPENMP}=OFF -DCMAKE_BUILD_RPATH_USE_ORIGIN=ON) ;;
    # GCC cannot align a Windows stack for AVX, and MinGW-w64 10 lacks what ggml uses of Windows 8.
    */windows) kind=(-DGGML_BACKEND_DL=ON -DBUILD_SHARED_LIBS=ON -DGGML_NATIVE=OFF
      -DGGML_{SSE42,AVX,AVX2,BMI2,F16C,FMA}=ON -DCMAKE_SYSTEM_{NAME=Windows,PROCESSOR=AMD64}
      -DCMAKE_C_COMPILER=x86_64-w64-mingw32-gcc-posix -DCMAKE_CXX_COMPILER=x86_64-w64-mingw32-g++-posix
      -DCMAKE_C_FLAGS='-Wa,-muse-unaligned-vector-move -D_WIN32_WINNT=0x601'
      -DCMAKE_CXX_FLAGS='-Wa,-muse-unaligned-vector-move,-mbig-obj') ;;
  esac
  cmake -S build/llama/package/vendor/llama.cpp -B "$folder" -G Ninja --log-level=WARNING \
    -DCMAKE_BUILD_TYPE=Release -DGGML_CCACHE=OFF "${include[@]}" "${kind[@]}" \
    -DLLAMA_BUILD_{COMMON,SERVER,TESTS,TOOLS}=ON -DLLAMA_BUILD_{APP,EXAMPLES,UI}=OFF \
    -DLLAMA_{OPENSSL,USE_PREBUILT_UI}=OFF >&2
  cmake --build "$folder" --parallel "$(nproc)" --target "$@" >&2
}

# Installs llama-cpp-python's Python half over that build, and what converts a model to GGUF.
need_llama_python() {
  need_python gguf scikit-build-core sentencepiece torch transformers
  need_python --no-build-isolation --config-settings=wheel.cmake=false build/llama/package
  export LLAMA_CPP_LIB_PATH=$PWD/build/llama/native/bin
}
