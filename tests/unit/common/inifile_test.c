// SPDX-License-Identifier: MIT
/* Reading INI files as people write them. */
#include <stdio.h>

#include "common/inifile.h"
#include "common/util.h"
#include "support/test.h"

static const struct inifile_kind kinds[] = {
	{ "link", true, { "rate", "delay", "lanes", "colour", "peers" }, 1 << 4 },
	{ "general", false, { "owner" }, 0 },
	{ 0 },
};

static struct inifile file;

/* Replaces the file with the one that the text gives. */
static int parse(const char *text)
{
	inifile_free(&file);
	return inifile_parse(&file, kinds, text);
}

TEST(every_spelling_means_the_same)
{
	static const char *const texts[] = {
		"[link up]\nrate = 25gbit\nlanes = 4\n[general]\n",
		"\ufeff[link up]\r\nrate = 25gbit\r\nlanes = 4\r\n[general]",
		"[link up]\rrate = 25gbit\rlanes = 4\r[general]\r",
		"[LINK up]\nRate=25 Gbit/s\nLANES: 4\n[General]\n",
		"  [ link \t up ]  \n\trate\u00a0=  25\u00a0 Gbit/s \n    lanes = 4\n [general]\n\n",
		"[link \"up\"] # a\nrate = \"25gbit\" ; b\nlanes = '4'\t#c\n[general]\n; [d]\n # e\n",
		"[link up]# a\nrate = '25gbit'#b\nlanes = \"4\";c\n[general];[d]\n",
	};

	for (size_t i = 0; i < ARRAY_SIZE(texts); i++) {
		uint64_t rate = 0, delay = 7;
		unsigned int lanes = 0;

		assert_ok(parse(texts[i]));
		assert_int_equal(file.count, 2);
		assert_ptr_equal(file.sections[1].kind, &kinds[1]);
		assert_string_equal(file.sections[0].name.text, "up");
		assert_ok(inifile_rate(file.sections, "rate", &rate));
		assert_ok(inifile_number(file.sections, "lanes", 1, 4, &lanes));
		assert_ok(inifile_duration(file.sections, "delay", &delay));
		assert_true(rate == 25000000000 && lanes == 4 && delay == 7);
		assert_int_equal(inifile_get(file.sections, "lanes")->line, 3);
	}
}

TEST(mistakes_name_their_line)
{
	static const char *const rows[][2] = {
		{ "\n[lnik a]", "line 2: unknown section 'lnik'; did you mean 'link'?" },
		{ "[link a]\r\n\r\ncolor = red",
		  "line 3: unknown setting 'color'; did you mean 'colour'?" },
		{ "[link a]\nrate = 1G\nRATE = 2G", "line 3: 'RATE' is set on line 2 already" },
		{ "[link a]\nrate = # later", "line 2: 'rate' has no value" },
		{ "[link a]\nrate 1G", "line 2: it is neither" },
		{ "[link a]\n= 1G", "line 2: it is neither" },
		{ "[link a]\nrate 1G=", "line 2: unknown setting '...'; did you mean 'rate'?" },
		{ "[link a]\nrate = \"1G", "line 2: a value that starts with a quote must end" },
		{ "[link a]\nrate = '1G', '2G'", "line 2: a value that starts with a quote" },
		{ "[link a]\npeers = a,\n 'b', 'c", "line 3: a value that starts with a quote" },
		{ "[link a]\npeers = 'a'b", "line 2: a value that starts with a quote" },
		{ "[link a]\npeers = 'a';'b'", "line 2: a list is joined by commas" },
		{ "[link a]\npeers =\n rate = 1G", "line 2: 'peers' has no value" },
		{ "[link a]\npeers =\n", "line 2: 'peers' has no value" },
		{ "[link a]\npeers = a\nb", "line 3: it is neither" },
		{ "[link a]\nrate = 1G\n 2G", "line 3: it is neither" },
		{ "[link a]\npeers = a\n color = red", "line 3: unknown setting 'color'" },
		{ "[link a]\npeers = a\n color: red", "line 3: unknown setting 'color'" },
		{ "[link a]\npeers = a\n [link b", "line 3: a heading must end" },
		{ "rate = 1G", "line 1: a setting comes before any [heading]" },
		{ "[link a", "line 1: a heading must end" },
		{ "[link a] rate = [1G]", "line 1: a heading must end" },
		{ "[link a[1-4]", "line 1: a heading must end" },
		{ "[link]", "line 1: this section needs a name" },
		{ "[general a]", "line 1: [general] takes no name" },
		{ "[general]\n[general]", "line 2: [general] is on line 1 already" },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		assert_fails(parse(rows[i][0]), EINVAL, rows[i][1]);
}

TEST(quotes_keep_a_value_as_it_is)
{
	assert_ok(parse("[general]\nowner = \" it's  #1 ;2\" # it's mine"));
	assert_string_equal(inifile_get(file.sections, "owner")->text, " it's  #1 ;2");
}

TEST(a_list_goes_on_over_lines)
{
	static const char *const rows[][2] = {
		{ "peers = a,b\nlanes = 1\npeers = 'c'", "a,b,c" },
		{ "peers = a\n  get:l\n\t10.0.0.1:7, [::1]:7\n  [::2]:7",
		  "a,get:l,10.0.0.1:7, [::1]:7,[::2]:7" },
		{ "peers =\n  a # first\n\n  # b\n  c", "a,c" },
		{ "peers = a,\nb \\\nc", "a,,b ,c" },
		{ "peers = \"get:l\", 'get:xl',c \"d\"# e", "get:l, get:xl,c d" },
		{ "peers = \"a, b\"\n  lanes:1", "a, b" },
		{ "  peers = a,\n  [general]\n  owner = me", "a," },
	};
	char text[256];

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		snprintf(text, sizeof(text), "[link [::1]:2]\n%s", rows[i][0]);
		assert_ok(parse(text));
		assert_string_equal(file.sections->name.text, "[::1]:2");
		assert_string_equal(inifile_get(file.sections, "peers")->text, rows[i][1]);
		assert_int_equal(inifile_get(file.sections, "peers")->line, 2);
	}
}

TEST(a_line_may_be_of_any_length)
{
	char text[40000];

	snprintf(text, sizeof(text), "[link %09000d] # %09000d\ncolour = %09000d\npeers = %09000d",
		 0, 0, 0, 0);
	assert_ok(parse(text));
	assert_int_equal(strlen(file.sections->name.text), 9000);
	assert_int_equal(strlen(inifile_get(file.sections, "colour")->text), 9000);
	assert_int_equal(strlen(inifile_get(file.sections, "peers")->text), 9000);
}

TEST(bad_values_name_their_line)
{
	static const char *const colours[] = { "red", "green", NULL };
	unsigned int number;
	uint64_t value;

	assert_ok(parse("[link a]\nrate=25\ndelay=5\nlanes=9\ncolour=grean"));
	assert_fails(inifile_rate(file.sections, "rate", &value), EINVAL,
		     "line 2: rate takes bits");
	assert_fails(inifile_duration(file.sections, "delay", &value), EINVAL,
		     "line 3: delay takes");
	assert_fails(inifile_number(file.sections, "lanes", 1, 4, &number), EINVAL,
		     "line 4: lanes takes a number from 1 to 4, not '9'");
	assert_fails(inifile_choice(file.sections, "colour", colours, &number), EINVAL,
		     "line 5: unknown colour 'grean'; did you mean 'green'?");
}

TEST_MAIN()
