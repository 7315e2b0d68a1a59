# shellcheck shell=bash
# What run and lint share: Debian's packages, its kernels, and the modules built against them.

here=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
repository=$(realpath "$here/../..")
build=$repository/build/guest
PATH=$PATH:/usr/sbin:/sbin
# Debian 12 has the first two, and the backports of Debian 13 the others.
all_series=(6.1 6.12 7.2 7.3)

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
  [[ $series == 6.1 ]] && meta=linux-headers-amd64 || meta=linux-headers-$series-amd64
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

# A backport needs Debian 13's compiler and C library, so it gets a small system of its own.
bootstrap_kernel() {
  local series=$1 root=$2 version suite sources=()
  local apt=(-o "Dir::Etc::SourceList=$root.apt/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o "Dir::State::Lists=$root.apt/lists" -o "Dir::Cache=$root.apt" -o "APT::Sandbox::User=$(id -un)")
  install_packages mmdebstrap
  for suite in trixie trixie-backports; do sources+=("deb http://deb.debian.org/debian $suite main"); done
  rm -rf "$root" "$root.apt"
  mkdir -p "$root.apt/lists/partial"
  printf '%s\n' "${sources[@]}" >"$root.apt/sources.list"
  apt-get -qq "${apt[@]}" update >&2
  version=$(apt-cache "${apt[@]}" pkgnames "linux-headers-$series." |
    sed -nE 's/^linux-headers-(.*deb13-amd64)$/\1/p' | sort -V | tail -n 1)
  rm -rf "$root.apt"
  [[ -n $version ]] || die "the backports of Debian 13 offer no Linux $series"

  say "fetching Linux $version"
  mmdebstrap --quiet --variant=essential --aptopt='APT::Default-Release "trixie-backports"' \
    --include="make,kmod,linux-headers-$version,linux-binary-$version,linux-modules-$version" \
    trixie "$root" "${sources[@]}"
  depmod -b "$root" "$version"
  ln -s "../usr/lib/modules/$version/vmlinuz" "$root/boot/vmlinuz-$version"
  echo "$version" >"$root/version"
}

# Sets kernel_root and kernel_version, and kernel_make to the command that runs the kernel's Makefile.
use_kernel() {
  [[ " ${all_series[*]} " == *" $1 "* ]] || die "the kernel must be one of ${all_series[*]}, not $1"
  install_packages gcc-12 kmod libelf1 make xz-utils
  kernel_root=$build/linux-$1
  if [[ $1 == 6.* ]]; then
    [[ -f $kernel_root/version ]] || unpack_kernel "$1" "$kernel_root"
    kernel_version=$(<"$kernel_root/version")
    kernel_make=(make -C "$kernel_root/usr/src/linux-headers-$kernel_version")
  else
    install_packages bubblewrap
    [[ -f $kernel_root/version ]] || bootstrap_kernel "$1" "$kernel_root"
    kernel_version=$(<"$kernel_root/version")
    kernel_make=(bwrap --bind "$kernel_root" / --dev /dev --proc /proc --bind "$repository" "$repository"
      make -C "/usr/src/linux-headers-$kernel_version")
  fi
}

# build_modules DIRECTORY [MAKE ARGUMENT...]. Kbuild writes beside the sources, so it is given links to them.
build_modules() {
  local out=$1 source target
  shift
  for source in "$repository/kmod" "$here/bar"; do
    target=$out/${source##*/}
    mkdir -p "$target"
    ln -sf "$source"/Kbuild "$source"/*.[ch] "$target"
    ln -sf "$repository/kmod/compat.h" "$target"
    "${kernel_make[@]}" -s -j"$(nproc)" M="$target" CONFIG_DEBUG_INFO_BTF_MODULES= "$@" modules >&2
  done
}
