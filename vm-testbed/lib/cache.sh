# shellcheck shell=bash
# Folders built once from Debian packages, without root.

CACHE=$(realpath -m -- "${XDG_CACHE_HOME:-$HOME/.cache}/weir")
readonly CACHE

# cached NAME BUILDER [ARGUMENT...]
# Prints the path of a cache entry. If it is absent, BUILDER makes it as ./entry in an empty
# scratch folder. It is published by rename, so an entry that exists is complete.
cached() (
	local entry=$CACHE/$1 scratch=$CACHE/.$1.partial lock=$CACHE/.$1.lock
	shift

	if [[ ! -d $entry ]]; then
		need flock util-linux
		if ! mkdir -p "$CACHE" || [[ ! -w $CACHE ]]; then
			die "cannot write to the cache $CACHE; point XDG_CACHE_HOME at a folder of yours"
		fi
		exec 9>"$lock"
		flock 9
	fi
	# Another run may have made it while this one waited for the lock.
	if [[ ! -d $entry ]]; then
		# shellcheck disable=SC2064 # Locals may be gone by the time the trap runs.
		trap "rm -rf -- ${scratch@Q}" EXIT
		trap 'exit 130' INT TERM HUP
		umask 022
		rm -rf -- "$scratch"
		mkdir -p "$scratch/entry"
		cd "$scratch" || exit
		"$@" >&2 </dev/null
		mv -T entry "$entry"
	fi
	printf '%s\n' "$entry"
)

# apt_prepare ARCH
# Sets up private apt state in the current folder. It shares the system's sources, keys and proxy,
# but has fresh lists and believes that nothing is installed.
apt_prepare() {
	need apt-get apt
	need dpkg-deb dpkg
	mkdir -p apt/lists/partial apt/archives/partial
	touch apt/status
	cat >apt/config <<-END
		#clear APT::Architectures;
		#clear APT::Update::Pre-Invoke;
		#clear APT::Update::Post-Invoke;
		#clear APT::Update::Post-Invoke-Success;
		APT::Architecture "$1";
		APT::Architectures { "$1"; };
		APT::Install-Recommends "false";
		Acquire::Languages "none";
		Acquire::Retries "2";
		Debug::NoLocking "true";
		Dir::Cache "$PWD/apt";
		Dir::Cache::archives "$PWD/apt/archives";
		Dir::State::extended_states "$PWD/apt/extended_states";
		Dir::State::lists "$PWD/apt/lists";
		Dir::State::status "$PWD/apt/status";
	END
	# One broken third-party source must not stop us. If Debian's is missing, the download says so.
	apt-get -c apt/config -qq update >apt/log 2>&1 || true
}

# Prints the address of the mirror from which the private apt gets Debian itself.
apt_mirror() {
	# shellcheck disable=SC2016 # This is apt's syntax.
	apt-get -c apt/config indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' |
		sed -n 1p
}

# Gives the private apt Debian 12's backports as its only source.
apt_use_backports() {
	echo "deb $(apt_mirror) bookworm-backports main" >apt/sources.list
	cat >>apt/config <<-END
		Dir::Etc::sourcelist "$PWD/apt/sources.list";
		Dir::Etc::sourceparts "/dev/null";
	END
	apt-get -c apt/config -qq update >>apt/log 2>&1 || apt_failed "the list of Debian 12's backports"
}

# apt_failed WHAT
apt_failed() {
	tail -n 15 apt/log >&2
	die "cannot download $1 (apt's messages are above); check the network, and that apt's" \
		"sources include Debian 12 with its security updates"
}

# unpack_deb FILE FOLDER [TAR_OPTION...]
unpack_deb() {
	dpkg-deb --fsys-tarfile "$1" |
		tar -x -C "$2" --no-same-owner --no-same-permissions --keep-directory-symlink "${@:3}" ||
		die "cannot unpack ${1##*/}; check that $CACHE has 1 GB free"
}

# Gives a folder Debian's merged /usr, so that a file has the same path whichever way it was packed.
merge_usr() {
	local name

	for name in bin lib lib64 sbin; do
		mkdir -p "$1/usr/$name"
		ln -s "usr/$name" "$1/$name"
	done
}
