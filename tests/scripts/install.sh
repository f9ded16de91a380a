# shellcheck shell=bash
# Functions that install what is missing, on Debian and Ubuntu.

checkout=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# listed NAME: the packages of tests/scripts/packages/NAME.
listed() {
  grep -v '^#' "$checkout/tests/scripts/packages/$1" | tr ' ' '\n'
}

# install_in ROOT PACKAGE...: a word that starts with a dash is an option for apt.
install_in() {
  local root=$1 installed package missing=() options=()
  shift
  installed=$(dpkg-query --admindir="$root/var/lib/dpkg" -Wf '${db:Status-Status} ${Package}\n')
  for package; do
    case $package in
      -*) options+=("$package") ;;
      *) grep -qxF "installed $package" <<<"$installed" || missing+=("$package") ;;
    esac
  done
  ((${#missing[@]})) || return 0
  local apt=(chroot "$root" env DEBIAN_FRONTEND=noninteractive apt-get -qy -o DPkg::Lock::Timeout=600)
  as_root "${apt[@]}" update >&2
  as_root "${apt[@]}" install --no-install-recommends "${options[@]}" "${missing[@]}" >&2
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
