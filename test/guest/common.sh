# shellcheck shell=bash
# What run and lint share: Debian's packages, its kernels, and the modules built against them.

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
repository=$(realpath "$here/../..")
build=$repository/build/guest
PATH=$PATH:/usr/sbin:/sbin

say() { echo "guest: $*" >&2; }
die() {
  say "$@"
  exit 2
}

apt_get() {
  local sudo=()
  ((EUID == 0)) || sudo=(sudo)
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@" >&2
}

install_packages() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing ${missing[*]}"
  apt_get update
  apt_get install -y --no-install-recommends "${missing[@]}"
}

# Keeps other runs out of the build directory until descriptor 9 is closed.
lock_build() {
  mkdir -p "$build"
  exec 9>"$build/lock"
  flock 9
}

# dependency PACKAGE PATTERN: the first direct dependency whose name matches.
dependency() {
  apt-cache depends "$1" | awk -v pattern="$2" '$1 ~ /Depends:/ && $2 ~ pattern && !found++ { print $2 }'
}

# Unpacks a series' newest kernel and headers under the build directory. Installing them would change /boot.
unpack_kernel() {
  local series=$1 root=$2 meta headers version deb
  case $series in
    6.1) meta=linux-headers-amd64 ;;
    6.12) meta=linux-headers-6.12-amd64 ;;
    *) die "the kernel must be 6.1 or 6.12, not $series" ;;
  esac
  apt_get update
  headers=$(dependency "$meta" '^linux-headers-')
  version=${headers#linux-headers-}
  [[ $version == "$series".* ]] || die "apt offers no Linux $series; the guest needs the packages of Debian 12"

  say "fetching Linux $version"
  rm -rf "$root"
  mkdir -p "$root/usr/lib"
  ln -s usr/lib "$root/lib"
  (cd "$root" && apt-get -qq -o APT::Sandbox::User="$(id -un)" download "linux-image-$version" "$headers" \
    "$(dependency "$headers" '-common$')" "$(dependency "$headers" '^linux-kbuild-')")
  for deb in "$root"/*.deb; do
    dpkg-deb --fsys-tarfile "$deb" | tar -x --keep-directory-symlink -C "$root"
    rm "$deb"
  done
  # shellcheck disable=SC2016 # make expands it.
  sed -i 's|/usr/src/|$(CURDIR)/../|g' "$root/usr/src/$headers/Makefile"
  depmod -b "$root" "$version"
  echo "$version" >"$root/version"
}

# Sets kernel_root and kernel_version.
use_kernel() {
  install_packages gcc-12 kmod libelf1 make xz-utils
  kernel_root=$build/linux-$1
  [[ -f $kernel_root/version ]] || unpack_kernel "$1" "$kernel_root"
  kernel_version=$(<"$kernel_root/version")
}

# build_modules DIRECTORY [MAKE ARGUMENT...]. Kbuild writes beside the sources, so it is given links to them.
build_modules() {
  local out=$1 source target
  shift
  for source in "$repository/kmod" "$here/bar"; do
    target=$out/${source##*/}
    mkdir -p "$target"
    ln -sf "$source"/Kbuild "$source"/*.[ch] "$target"
    make -s -j"$(nproc)" -C "$kernel_root/usr/src/linux-headers-$kernel_version" M="$target" \
      CONFIG_DEBUG_INFO_BTF_MODULES= "$@" modules >&2
  done
}
