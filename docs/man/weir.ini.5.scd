weir.ini(5) "Weir @VERSION@" "Weir"

# NAME

weir.ini - the interfaces, tenants, jobs and services of a Weir box

# SYNOPSIS

_@SYSCONFDIR@/weir/weir.ini_

# DESCRIPTION

*weir apply* makes the box match such a file, and *weir showconf* writes one.
*weir serve --config* applies it at the start, and again on SIGHUP.

Whatever the file leaves out is removed, even if it was added by hand. What is
unchanged is not touched. A mistake is reported with its line, and changes
nothing. *weir apply --dry-run* shows what would change, and who would notice.

# SYNTAX

A section is a command of *weir*(8). Its heading has the command's words, and its
settings are the command's options, with the same values and defaults.

- Sections may come in any order, but put *[weir]* first.
- An option that takes no value is set to *yes* or *no*; *true*, *on* and *1*
  and their opposites do too.
- A list is joined by commas, and its items may be in quotes. It goes on in an
  indented line, after a comma or a backslash, or where its setting is repeated.
- A time has a unit: *us*, *ms*, *s*, *min* or *h*, or as in *30 sec*, *2 minutes*.
- A relative *key-file* is found beside the file.
- A comment starts at a # or ; that begins a word, or follows a heading or a
  closing quote. Quotes around a value keep its spaces and any # or ;.
- Line endings, a byte order mark, indentation and a space before a unit do not
  matter. Nor does letter case, except in names, paths and keys.

# SECTIONS

## [weir]

*version* = 1
	required; a later version is refused

## [interface NAME]

An interface that workers, clients or servers are reached through. Its name must
be printable UTF-8, with no square bracket, and not start with a quote, # or ;.
Without a *mode*, one that is attached keeps what it was given.

@settings attach

## [job NAME]

An allreduce job. It needs *ranks* and, when it is new, a key.

@settings job add

## [tenant NAME]

A key whose holders make their own jobs, named _NAME_/_ANYTHING_. It needs
*ranks* and, when it is new, a key.

@settings tenant add

## [service NAME]

A UDP port of the box whose requests are sharded. It needs *listen* and
*protocol*.

@settings service add

## [backend SERVICE ADDR:PORT[-PORT]]

One server, with a queue for each port. Join several ranges of its ports by
commas.

@settings backend add

## [group SERVICE NAME]

Queues that are reserved for some types of request.

@settings group add

# KEYS

A job or a tenant with no key in the file keeps the one that it has. Prefer
*key-file*. A *key-digest* is enough to join, so guard it like the key. Let only
root write the file, since a reload can do all that *weir apply* can.

The unit _weir.service_ cannot see _/home_, _/root_ or _/tmp_, so keep key files
beside this one.

# EXAMPLES

_@DOCDIR@/examples/weir.ini_ has an interface, a job and a memcached service.

# SEE ALSO

*weir*(8), _@DOCDIR@/operate/configuration.md_
