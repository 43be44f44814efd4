# shellcheck shell=bash
# Shared by the scripts here and by .ci/run: finding root, and installing what is missing.

ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
RUST=$(sed -n 's/^rust-version = "\(.*\)"/\1.0/p' "$ROOT/Cargo.toml")

say() { printf '\n==> %s\n' "$*" >&2; }

die() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

has() { PATH=$PATH:/usr/sbin:/sbin command -v "$1" >/dev/null; }

in_ci() { [[ ${CI:-} == true ]]; }

# May ask for a password.
can_be_root() {
    ((EUID == 0)) || { has sudo && sudo true; }
}

# Sets AS_ROOT to the words that run a command as root with stallscope's variables kept.
find_root() {
    AS_ROOT=()
    ((EUID == 0)) && return
    can_be_root || return
    local kept=CI name
    for name in "${!STALLSCOPE_@}" "${!OTEL_@}" "${!RUST_@}"; do kept+=,$name; done
    AS_ROOT=(sudo "--preserve-env=$kept")
}

# need PROGRAM PACKAGE [MORE...]: installs PACKAGE unless PROGRAM is there, and fails if it can't.
# MORE are the packages that it needs on Debian and does not depend on.
need() {
    has "$1" && return
    say "Installing $2"
    find_root || return
    if has apt-get; then
        # A user's own packages are never removed to make room.
        local keep=(--no-remove)
        in_ci && keep=()
        # One unreachable source shouldn't stop the install.
        [[ ${APT_UPDATED:-} ]] || "${AS_ROOT[@]}" apt-get update -qq >&2 || true
        APT_UPDATED=yes
        "${AS_ROOT[@]}" env DEBIAN_FRONTEND=noninteractive \
            apt-get install -qq --no-install-recommends "${keep[@]}" "${@:2}" >&2 </dev/null
    elif has dnf; then
        "${AS_ROOT[@]}" dnf install -qy "$2" >&2
    fi
    has "$1"
}

rust_is_recent() {
    local version
    version=$(rustc --version 2>/dev/null) || return
    version=${version#rustc }
    has cargo && printf '%s\n' "$RUST" "${version%% *}" | sort --version-sort --check=quiet
}

need_rust() {
    need cc gcc libc6-dev || die "Rust needs a C linker. Install gcc and run this again."
    rust_is_recent && return
    PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
    rust_is_recent && return

    if ! has rustup; then
        need curl curl ca-certificates || die "Install curl, or Rust $RUST, and run this again."
        say "Installing rustup and Rust $RUST"
        curl --proto '=https' --fail --silent --show-error https://sh.rustup.rs |
            sh -s -- -y --no-modify-path --profile minimal --default-toolchain "$RUST" >&2 ||
            die "Can't install rustup. Install Rust $RUST or newer and run this again."
    fi
    # For this run only: the user's default toolchain stays as it is.
    export RUSTUP_TOOLCHAIN=$RUST
    rust_is_recent || rustup toolchain install --profile minimal "$RUST" >&2 ||
        die "Can't install Rust $RUST. Install it, or a newer one, and run this again."
}

# Installs the packages of package-lock.json, and Node.js if there is none. Fails with the reason.
need_npm_packages() {
    local wanted version
    wanted=$(sed -n 's/.*"node": ">=\([0-9.]*\)".*/\1/p' "$ROOT/package.json")
    need npm npm || true
    version=$(node --version 2>/dev/null) || version=v0
    if ! has npm || ! printf '%s\n' "$wanted" "${version#v}" | sort --version-sort --check=quiet; then
        echo "Install npm, and Node.js $wanted or newer." >&2
        return 1
    fi
    # npm writes this file last.
    [[ $ROOT/node_modules/.package-lock.json -nt $ROOT/package-lock.json ]] && return
    say "Installing npm packages"
    (cd "$ROOT" && npm ci >&2)
}
