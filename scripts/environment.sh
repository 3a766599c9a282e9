# Sourced by the other scripts. Builds environments under .envs/ and touches nothing else.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
envs=$PWD/.envs
conda=$(type -P micromamba || type -P mamba || type -P conda || true)

say() { echo "$*" >&2; }

is_version() { [[ $1 =~ ^3\.[0-9]+t?$ ]]; }

# The name of a program is no proof: a pyenv shim is on PATH even when it cannot run.
has_version() {
    [[ $("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2] + sys.abiflags)' \
        2>/dev/null) == "$2" ]]
}

conda_create() {
    local prefix=$1
    shift
    rm -rf "$prefix"
    "$conda" create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "$@" >&2
}

venv_from_path() {
    has_version "python$1" "$1" && "python$1" -m venv --clear "$envs/$1" >&2
}

venv_from_conda() {
    local version=$1 build=*_cp${1/./} # The build's name says whether it is free-threaded.
    [[ -n $conda ]] || return
    [[ $version != 3.1[12] ]] || build=*_cpython
    conda_create "$envs/$version" "python=${version%t}.*=$build" pip
}

venv_from_uv() {
    local request=$1
    command -v uv >/dev/null || return
    # From 3.14 on, uv may answer a plain version with a free-threaded build.
    [[ $request == *t || $request == 3.1[123] ]] || request+=+gil
    rm -rf "${envs:?}/$1"
    uv venv --quiet --seed --no-project --python "$request" "$envs/$1"
}

# prepare VERSION GROUP: set $python to that interpreter, with gmploop and a dependency group.
prepare() {
    local version=$1 group=$2
    local stamp=$envs/$version/$group.installed
    python=$envs/$version/bin/python
    if ! has_version "$python" "$version" || ! "$python" -c 'import pip' 2>/dev/null; then
        say "Setting up Python $version in .envs/$version"
        mkdir -p "$envs"
        venv_from_path "$version" || venv_from_conda "$version" || venv_from_uv "$version" || {
            say "Could not get Python $version. Put one of these on PATH and try again:"
            say "python$version, micromamba, conda, or uv (https://docs.astral.sh/uv/)."
            exit 1
        }
    fi
    if ! cmp -s pyproject.toml "$stamp"; then
        say "Installing gmploop and the '$group' dependencies"
        pip_install 'pip>=25.1' # The first that reads dependency groups.
        pip_install --editable . --group "$group"
        cp pyproject.toml "$stamp"
    fi
    PATH=$envs/$version/bin:$PATH
}

# lay_over GROUP: after `prepare`, have $python find a group's versions before the installed ones.
lay_over() {
    local folder=${python%/bin/python}/groups/$1-packages
    if ! cmp -s pyproject.toml "$folder.installed"; then
        say "Installing the '$1' dependencies"
        rm -rf "$folder"
        pip_install --no-compile --target "$folder" --group "$1"
        cp pyproject.toml "$folder.installed"
    fi
    export PYTHONPATH=$folder${PYTHONPATH:+:$PYTHONPATH}
}

# prepare_tests VERSION: `prepare` with all that the tests can use on that build.
prepare_tests() {
    if [[ $1 == *t ]]; then prepare "$1" test; else prepare "$1" test-with-gil; fi
}

pip_install() {
    local log
    log=$("$python" -m pip install --quiet --disable-pip-version-check "$@" 2>&1) || {
        say "$log"
        return 1
    }
}

# Put wrk on PATH if it is to be had; the benchmarks say what they do without it.
find_wrk() {
    PATH=$PATH:$envs/wrk/bin
    if ! command -v wrk >/dev/null && [[ -n $conda ]]; then
        say "Installing wrk in .envs/wrk"
        conda_create "$envs/wrk" wrk || say "Could not install wrk."
    fi
}
