# shellcheck shell=bash
# Functions that install what is missing, on Debian and Ubuntu.

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
# The clangs that the tests run on.
# shellcheck disable=SC2034
clangs=(15 19 21 23)

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# listed NAME: the packages of tests/scripts/packages/NAME.
listed() {
  grep -v '^#' "$checkout/tests/scripts/packages/$1" | tr ' ' '\n'
}

# missing_in ROOT PACKAGE...: prints those that are not installed. It passes over options for apt.
missing_in() {
  local installed package
  installed=$(dpkg-query --admindir="$1/var/lib/dpkg" -Wf '${db:Status-Status} ${Package}\n')
  for package in "${@:2}"; do
    [[ $package == -* || $'\n'$installed$'\n' == *$'\n'"installed $package"$'\n'* ]] || echo "$package"
  done
}

# install_in ROOT PACKAGE...: a word that starts with a dash is an option for apt.
install_in() {
  local word missing options=()
  mapfile -t missing < <(missing_in "$@")
  ((${#missing[@]})) || return 0
  for word in "${@:2}"; do
    [[ $word != -* ]] || options+=("$word")
  done
  local apt=(chroot "$1" env DEBIAN_FRONTEND=noninteractive apt-get -qy -o DPkg::Lock::Timeout=600)
  as_root "${apt[@]}" update >&2
  as_root "${apt[@]}" install --no-install-recommends "${options[@]}" "${missing[@]}" >&2
}

# is_ready ROOT: whether a Debian root was built to its end, and has the packages that are listed for it.
is_ready() {
  local packages
  mapfile -t packages < <(listed "${1##*/}")
  [[ -e $1/.ready && -z $(missing_in "$1" "${packages[@]}") ]]
}

is_debian_12() {
  grep -qx VERSION_CODENAME=bookworm /etc/os-release
}

# root_of CLANG: prints the name of the Debian root that has this clang, or nothing if it belongs on this machine.
root_of() {
  case $1 in
    15 | 19) is_debian_12 || echo debian-12 ;;
    21) echo modern-rocm ;;
    23) echo next-rocm ;;
  esac
}

# install_clang CLANG: installs it with its ROCm, and what the tests use beside it.
install_clang() {
  local root packages
  root=$(root_of "$1")
  [[ $1 != 15 ]] || install_seaweedfs
  if [[ $root ]]; then
    "$checkout/tests/scripts/in-root" "$root" true
  else
    mapfile -t packages < <(listed debian-12)
    install_in / "${packages[@]}"
  fi
}

# An S3 server, which Debian lacks.
install_seaweedfs() {
  local folder=$checkout/target/seaweedfs conda
  [[ ! -x $folder/bin/weed ]] || return 0
  if conda=$(type -P micromamba || type -P mamba || type -P conda); then
    "$conda" create -qy -p "$folder" --override-channels -c conda-forge seaweedfs=4.18 >&2
  else
    echo "The test of S3 will fail: it needs SeaweedFS from conda-forge. Install micromamba." >&2
  fi
}

install_rust() {
  install_in / gcc libc6-dev curl ca-certificates
  local wanted found
  PATH=${CARGO_HOME:-$HOME/.cargo}/bin:$PATH
  wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$checkout/Cargo.toml")
  found=$(rustc --version 2>/dev/null | cut -d' ' -f2) || found=0
  dpkg --compare-versions "$found" lt "$wanted" || return 0
  if command -v rustup >/dev/null; then
    rustup toolchain install stable
  else
    curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path
  fi
  export RUSTUP_TOOLCHAIN=stable
}
