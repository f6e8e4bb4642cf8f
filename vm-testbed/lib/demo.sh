# shellcheck shell=bash
# The demo, which uses a running rack for both of Weir's jobs. Needs rack.sh and remote.sh.

# demo_step GUEST|workers COMMAND...
demo_step() {
	local word line="$1#"

	for word in "${@:2}"; do
		[[ $word != *' '* ]] || word=${word@Q}
		line+=" $word"
	done
	echo "$line"
	(remote_run "$@") || die "the command above failed in $1; look around with '$0 up'"
}

demo() {
	local label='emulated CPUs, so the times say nothing about real hardware'

	[[ $(<"$RACK/summary") != *', KVM, '* ]] || label='under KVM'
	printf '\n== Allreduce on every worker (%s)\n' "$label"
	demo_step workers weir bench allreduce -b 64 -e 256K -f 16 -n 3 --timeout 120s

	printf '\n== An unmodified memcached, through the box\n'
	demo_step worker0 ask-cache 'set greeting 0 0 5' hello
	demo_step worker0 ask-cache 'get greeting'
	demo_step worker0 ask-cache 'get absent'

	printf '\n== What the box saw\n'
	demo_step box weir status
}
