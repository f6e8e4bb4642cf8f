# shellcheck shell=bash disable=SC2034 # Variables set here are read by the other files.
# Paths, errors and arguments, for the bash scripts here.

set -euo pipefail
shopt -s inherit_errexit

CHECKOUT=$(realpath -- "${BASH_SOURCE[0]%/*}/../..")
BUILD=${WEIR_BUILD:-build}
[[ $BUILD == /* ]] || BUILD=$CHECKOUT/$BUILD
readonly CHECKOUT BUILD PROGRAM=${0##*/}

# An ordinary user's PATH leaves out bpftool, tc and ethtool.
PATH+=:/usr/local/sbin:/usr/sbin:/sbin

say() {
	printf '%s: %s\n' "$PROGRAM" "$*" >&2
}

die() {
	say "$@"
	exit 1
}

usage_error() {
	say "$*; see $0 --help"
	exit 2
}

# parse_options ARGUMENT...
# Answers --help with the script's help(), refuses any other option, and puts the rest of the
# arguments in the array operands.
parse_options() {
	case ${1-} in
	-h | --help)
		help
		exit
		;;
	--) shift ;;
	-*) usage_error "unknown option '$1'" ;;
	esac
	operands=("$@")
}
