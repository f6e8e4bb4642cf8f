# shellcheck shell=bash disable=SC2154 # testbed.sh sets $state.
# Keeping a benchmark's runs, and printing their medians.

readonly JQ_MEDIAN='def median: map(. // infinite) | sort |
	(.[(length - 1) / 2 | floor] + .[length / 2 | floor]) / 2;'

# keep LABEL...
# Adds a run's figures, a JSON array on standard input, to the row with those labels. null is infinite.
# Runs that outlast their testbed go to $runs_file.
keep() {
	jq -c '{labels: $ARGS.positional, figures: .}' --args -- "$@" >>"${runs_file:-$state/runs}"
}

# print_rows 'HEADING...' [JQ_FILTER]
# Prints each row's medians, in the order that the rows were first kept, and forgets them. The filter
# may rework the list of rows, each of which has labels and figures.
print_rows() {
	{
		echo "$1"
		jq -rs "$JQ_MEDIAN"'
			def shown: if isinfinite or isnan then "-"
				elif fabs < 100 then (. * 10 | round) / 10 else round end;
			to_entries | group_by(.value.labels) | sort_by(.[0].key) |
			map({labels: .[0].value.labels,
			     figures: (map(.value.figures) | transpose | map(median))}) |
			'"${2:-.}"' | .[] | .labels + (.figures | map(shown | tostring)) | join(" ")
		' "${runs_file:-$state/runs}"
	} | align
	rm "${runs_file:-$state/runs}"
}

align() {
	awk '{
		for (i = 1; i <= NF; i++) {
			cell[NR, i] = $i
			if (length($i) > width[i]) width[i] = length($i)
		}
		columns = NF
	}
	END {
		for (row = 1; row <= NR; row++) {
			for (i = 1; i < columns; i++) printf "%-" width[i] "s  ", cell[row, i]
			print cell[row, columns]
		}
	}'
}
