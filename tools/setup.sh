# shellcheck shell=bash
# Sourced by the project's commands, in the repository's root: installs what they need.

# Installs those of these Debian packages that are missing. Elsewhere, they are yours to install.
need_packages() {
  command -v dpkg-query >/dev/null || return 0
  local package missing=() sudo=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
      missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  echo "Installing ${missing[*]}" >&2
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq >&2
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

need_compiler() { need_packages ca-certificates cmake g++ git make ninja-build; }

# Makes build/venv, puts it first on PATH, and has pip install these arguments there.
need_python() {
  need_packages python3-dev python3-venv
  [[ -x build/venv/bin/pip ]] || python3 -m venv build/venv
  PATH=$PWD/build/venv/bin:$PATH
  pip install --quiet --disable-pip-version-check "$@" >&2
}

# Builds the module sluice from this tree into build/venv, with PyTorch and transformers.
need_module() {
  need_python nanobind scikit-build-core
  need_python --no-build-isolation --config-settings=build-dir=build/python '.[torch]'
}

# Builds one of the programs in tools/, which needs no test or benchmark library.
need_tool() {
  need_compiler
  cmake -S . -B build/programs -G Ninja -DBUILD_TESTING=OFF -DSLUICE_BUILD_EXAMPLES=ON \
    --log-level=WARNING >&2
  cmake --build build/programs --target "$1" >&2
}

# need_conda FOLDER ARGUMENT...: installs packages from conda-forge there, without their dependencies.
# Fails if there is no client to do it with.
need_conda() {
  local conda prefix=$PWD/$1
  shift
  [[ ! -d $prefix/lib ]] || return 0
  conda=$(type -P micromamba || type -P mamba || type -P conda) || return
  "$conda" create --yes --quiet --no-deps --prefix "$prefix" --override-channels \
    --channel conda-forge "$@" >&2
}
