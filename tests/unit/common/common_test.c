// SPDX-License-Identifier: MIT
/* Numbers, addresses, keys and sentences. Every address is numeric, so nothing asks DNS. */
#include <stdio.h>
#include <sys/mman.h>

#include "common/address.h"
#include "common/auth.h"
#include "common/number.h"
#include "common/ranks.h"
#include "common/text.h"
#include "common/util.h"
#include "support/test.h"

struct number_row {
	const char *text;
	uint64_t value;
};

typedef bool number_parser(const char *text, uint64_t *value);

static void check_parser(number_parser *parse, const struct number_row *good,
			 const char *const *bad)
{
	uint64_t value;

	for (; good->text; good++)
		if (!parse(good->text, &value) || value != good->value)
			fail_msg("'%s' is misread", good->text);
	for (; *bad; bad++)
		if (parse(*bad, &value))
			fail_msg("'%s' is accepted", *bad);
}

static bool parse_any(const char *text, uint64_t *value)
{
	return parse_number(text, 0, UINT64_MAX, value);
}

TEST(numbers)
{
	static const struct number_row good[] = {
		{ "0", 0 },
		{ "010", 10 },
		{ "0x1f", 31 },
		{ "0XFF", 255 },
		{ "18446744073709551615", UINT64_MAX },
		{ 0 },
	};
	static const char *const bad[] = {
		"",
		" 1",
		"1 ",
		"-1",
		"+1",
		"1.0",
		"1e3",
		"0x",
		"0x-1",
		"0x0x1",
		"x",
		"18446744073709551616",
		"0x10000000000000000",
		NULL,
	};
	uint64_t value;

	check_parser(parse_any, good, bad);
	assert_false(parse_number("1", 2, 3, &value));
	assert_true(parse_number("2", 2, 3, &value));
	assert_true(parse_number("3", 2, 3, &value));
	assert_false(parse_number("4", 2, 3, &value));
}

TEST(sizes)
{
	static const struct number_row good[] = {
		{ "7", 7 },
		{ "7B", 7 },
		{ "2k", 2048 },
		{ "2 KiB", 2048 },
		{ "3MB", 3 << 20 },
		{ "16G", 1ULL << 34 },
		{ "17179869183G", -(1ULL << 30) },
		{ 0 },
	};
	static const char *const bad[] = {
		"", "K", "1.5M", "1T", "1KK", "-1K", "17179869184G", NULL
	};

	check_parser(parse_size, good, bad);
}

TEST(durations)
{
	static const struct number_row good[] = {
		{ "5ns", 5 },
		{ "5us", 5000 },
		{ "20ms", 20000000 },
		{ "1 s", 1000000000 },
		{ "2min", 120000000000 },
		{ "1h", 3600000000000 },
		{ "20 msec", 20000000 },
		{ "2 Minutes", 120000000000 },
		{ "0.5s", 500000000 },
		{ "1.2500 \u00b5s", 1250 },
		{ 0 },
	};
	static const char *const bad[] = { "",	    "20",  "ms",	   "1m",
					   "0.5ns", "1.s", "18446744074s", NULL };

	check_parser(parse_duration, good, bad);
}

TEST(rates)
{
	static const struct number_row good[] = {
		{ "500mbit", 500000000 },
		{ "25 Gbit/s", 25000000000 },
		{ "25 GBIT/S", 25000000000 },
		{ "2.5Gbps", 2500000000 },
		{ "100G", 100000000000 },
		{ "10GbE", 10000000000 },
		{ "1.6 Tb/s", 1600000000000 },
		{ "64kbit", 64000 },
		{ 0 },
	};
	static const char *const bad[] = { "",	      "25",	"gbit", "25 GB/s",   "25GBps",
					   "2,5gbit", "1.2.3G", "-1G",	"99999999T", NULL };

	check_parser(parse_bit_rate, good, bad);
}

TEST(endpoints)
{
	static const struct {
		const char *text, *printed;
		int family;
	} rows[] = {
		{ "198.18.0.1:1", "198.18.0.1:1", AF_INET },
		{ "198.18.0.1", "198.18.0.1:9347", AF_INET },
		{ "[::ffff:198.18.0.1]:80", "198.18.0.1:80", AF_INET },
		{ "[FD57:0::1]:65535", "[fd57::1]:65535", AF_INET6 },
		{ "[::1]", "[::1]:9347", AF_INET6 },
		{ "[fd57:1111:2222:3333:4444:5555:6666:7777]:65535",
		  "[fd57:1111:2222:3333:4444:5555:6666:7777]:65535", AF_INET6 },
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		struct weir_endpoint endpoint, back;
		union socket_address address;

		assert_ok(endpoint_parse(rows[i].text, 9347, &endpoint, NULL));
		assert_string_equal(endpoint_text(&endpoint).text, rows[i].printed);
		assert_int_equal(addr_family(&endpoint.addr), rows[i].family);
		assert_int_equal(endpoint_to_socket(&endpoint, &address),
				 rows[i].family == AF_INET ? sizeof(address.v4) :
							     sizeof(address.v6));
		assert_int_equal(ntohs(address.v4.sin_port), endpoint.port);
		back = endpoint_from_socket(&address.any);
		assert_true(endpoint_equal(&back, &endpoint));
		back.port--;
		assert_false(endpoint_equal(&back, &endpoint));
		back.addr.bytes[15]++;
		assert_false(addr_equal(&back.addr, &endpoint.addr));
	}
}

TEST(bad_endpoints)
{
	static const struct {
		const char *text, *complaint;
	} rows[] = {
		{ "", "HOST:PORT" },
		{ "198.18.0.1", "HOST:PORT" },
		{ ":80", "HOST:PORT" },
		{ "fd57::1", "[IPV6]:PORT" },
		{ "[fd57::1", "[IPV6]:PORT" },
		{ "[fd57::1]80", "[IPV6]:PORT" },
		{ "[]:80", "[IPV6]:PORT" },
		{ "198.18.0.1:", "bad port" },
		{ "198.18.0.1:0", "bad port" },
		{ "198.18.0.1:65536", "bad port" },
		{ "198.18.0.1:1-2", "bad port" },
		{ "198.18.1:80", "no IPv4 address" },
		{ "198.18.0.300:80", "no IPv4 address" },
		{ "[fd57:::1]:80", "cannot resolve" },
		{ "[fe80::1]:80", "link-local" },
	};
	struct weir_endpoint endpoint;
	char huge[2000] = { 0 };

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
		assert_fails(endpoint_parse(rows[i].text, 0, &endpoint, NULL), EINVAL,
			     rows[i].complaint);
	memset(huge, '1', sizeof(huge) - 1);
	assert_int_equal(endpoint_parse(huge, 80, &endpoint, NULL), -EINVAL);
}

TEST(port_ranges)
{
	const char *const bad[] = { "[::1]:9-8", "[::1]:8-", "[::1]:-8", "[::1]:1-2-3",
				    "[::1]:1-65536" };
	struct weir_endpoint endpoint;
	unsigned int last;

	assert_ok(endpoint_parse("198.18.0.1:7000-7003", 0, &endpoint, &last));
	assert_true(endpoint.port == 7000 && last == 7003);
	assert_ok(endpoint_parse("[::1]:9", 0, &endpoint, &last));
	assert_true(endpoint.port == 9 && last == 9);
	for (size_t i = 0; i < ARRAY_SIZE(bad); i++)
		assert_fails(endpoint_parse(bad[i], 0, &endpoint, &last), EINVAL, "with the lower");
}

static int key_from_bytes(const void *bytes, size_t length, struct key *key)
{
	scoped_fd file = memfd_create("key", 0);
	char path[32];

	assert_int_equal(write(file, bytes, length), length);
	snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
	return key_from_file(path, key);
}

TEST(a_key_is_its_trimmed_text)
{
	const char *const same[] = { "a key", "a key\n", " \ta key\r\n",
				     "\xef\xbb\xbf"
				     "a key\r\n" };
	const char *const others[] = { "a  key", "A key", "a ke" };
	const char *const empty[] = { "", " \n", "\xef\xbb\xbf\n" };
	struct key wanted, key;

	assert_ok(key_from_text("a key", &wanted));
	for (size_t i = 0; i < ARRAY_SIZE(same); i++) {
		assert_ok(key_from_text(same[i], &key));
		assert_memory_equal(&key, &wanted, sizeof(key));
		assert_ok(key_from_bytes(same[i], strlen(same[i]), &key));
		assert_memory_equal(&key, &wanted, sizeof(key));
	}
	for (size_t i = 0; i < ARRAY_SIZE(others); i++) {
		assert_ok(key_from_text(others[i], &key));
		assert_memory_not_equal(&key, &wanted, sizeof(key));
	}
	for (size_t i = 0; i < ARRAY_SIZE(empty); i++) {
		assert_fails(key_from_text(empty[i], &key), EINVAL, "empty");
		assert_fails(key_from_bytes(empty[i], strlen(empty[i]), &key), EINVAL, "empty");
	}
}

TEST(all_of_a_key_file_counts)
{
	char bytes[KEY_TEXT_MAX + 1] = "binary";
	struct key first, second;

	assert_ok(key_from_bytes(bytes, KEY_TEXT_MAX, &first));
	bytes[KEY_TEXT_MAX - 1] = 1;
	assert_ok(key_from_bytes(bytes, KEY_TEXT_MAX, &second));
	assert_memory_not_equal(&first, &second, sizeof(first));
	assert_fails(key_from_bytes(bytes, sizeof(bytes), &first), EINVAL, "longer than 4096");
	assert_fails(key_from_bytes("\xff\xfek\0\n\0", 6, &first), EINVAL, "is UTF-16");
	assert_fails(key_from_bytes("\xfe\xff\0k\0\n", 6, &first), EINVAL, "is UTF-16");
	assert_ok(key_from_bytes("\xff\xfek\0\n\1", 6, &first));
	assert_fails(key_from_file("/nonexistent/key", &first), ENOENT, "/nonexistent/key");
	assert_fails(key_from_file("/", &first), EISDIR, "cannot read");
}

TEST(a_signature_covers_every_byte)
{
	struct weir_join message = { .nonce = 1, .job_name = "job" };
	struct key key, other;

	assert_ok(key_from_text("one", &key));
	assert_ok(key_from_text("two", &other));
	assert_false(join_is_signed(&message, &key));
	join_sign(&message, &key);
	assert_true(join_is_signed(&message, &key));
	assert_false(join_is_signed(&message, &other));
	for (size_t i = 0; i < sizeof(message); i++) {
		struct weir_join changed = message;

		((__u8 *)&changed)[i] ^= 1;
		assert_false(join_is_signed(&changed, &key));
	}
}

TEST(no_two_tokens_share_a_mask)
{
	struct weir_join messages[] = { { .nonce = 1, .epoch = 1 },
					{ .nonce = 2, .epoch = 1 },
					{ .nonce = 1, .epoch = 2 },
					{ .nonce = 1, .epoch = 1 } };
	__u64 masks[1 + 2 * ARRAY_SIZE(messages)] = { 0 };
	struct key key;

	for (size_t i = 0; i < ARRAY_SIZE(messages); i++) {
		assert_ok(key_from_text(i < 3 ? "one" : "two", &key));
		join_mask_tokens(&messages[i], &key);
		masks[1 + 2 * i] = messages[i].token;
		masks[2 + 2 * i] = messages[i].result_token;
		join_mask_tokens(&messages[i], &key);
		assert_true(!messages[i].token && !messages[i].result_token);
	}
	for (size_t i = 0; i < ARRAY_SIZE(masks); i++)
		for (size_t j = 0; j < i; j++)
			assert_int_not_equal(masks[i], masks[j]);
}

TEST(sets_of_ranks)
{
	const struct ranks_text all = ranks_text(all_ranks(WEIR_MAX_RANKS));

	assert_int_equal(all_ranks(1), 1);
	assert_int_equal(all_ranks(33), 0x1ffffffff);
	assert_int_equal(all_ranks(64), UINT64_MAX);
	assert_string_equal(ranks_text(0).text, "no rank");
	assert_string_equal(ranks_text(RANK_BIT(2) | RANK_BIT(63)).text, "rank 2, rank 63");
	assert_non_null(strstr(all.text, "rank 62, rank 63"));
}

TEST(sentences_take_context)
{
	errno = ENOENT;
	assert_int_equal(fail_errno("cannot open %s", "it"), -ENOENT);
	set_error("job a: %s", last_error());
	assert_string_equal(last_error(), "job a: cannot open it: No such file or directory");
	errno = 0;
	assert_int_equal(fail_errno("no cause"), -EIO);
	set_error("%*s", 2 * ERROR_LEN, "");
	assert_int_equal(strlen(last_error()), ERROR_LEN - 1);
}

TEST(only_harmless_text_is_kept)
{
	static const char *const rows[][2] = {
		{ "a\"\\<&>", "a\"\\<&>" },
		{ "\u00e9\u65e5\U0001f600\U0010ffff", "\u00e9\u65e5\U0001f600\U0010ffff" },
		{ "\033[2J\r\n\t\177", "?[2J????" },
		{ "\xc2\x9b-\x9b", "?-?" },		 /* CSI, in UTF-8 and bare */
		{ "\xe2\x80\xae-\xe2\x80\xac", "?-?" },	 /* right to left, and back */
		{ "\xef\xbf\xbf", "?" },		 /* not in XML */
		{ "\xc0\xaf-\xe0\x80\xaf", "\?\?-???" }, /* overlong */
		{ "\xed\xa0\x80", "???" },		 /* a surrogate */
		{ "\xf4\x90\x80\x80\xff", "?????" },	 /* too large */
		{ "\xe6\x97 \xf0\x9f", "?? ??" },	 /* cut short */
	};

	for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
		set_error("%s", rows[i][0]);
		assert_string_equal(last_error(), rows[i][1]);
	}
	assert_int_equal(text_width("a\u00e9\u65e5"), 4);
}

int main(void)
{
	return auth_init() ?: run_cases((struct test_fixtures){ 0 });
}
