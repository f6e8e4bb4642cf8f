// SPDX-License-Identifier: MIT
#include "common/facts.h"
#include "support/test.h"

TEST(only_the_key_and_the_inquirys_nonce_open_the_facts)
{
	struct facts facts = { 0 }, opened;
	struct sealed_facts sealed;
	struct key key, other;

	assert_ok(auth_init() ?: key_from_text("one", &key) ?: key_from_text("other", &other));
	facts_add(&facts, "driver", "mlx5_core");
	facts_seal(&sealed, &facts, &key, 7);
	assert_null(memmem(&sealed, sizeof(sealed), "mlx5", strlen("mlx5")));
	assert_false(facts_open(&opened, &sealed, &other, 7));
	assert_false(facts_open(&opened, &sealed, &key, 8));
	assert_true(facts_open(&opened, &sealed, &key, 7));
	assert_string_equal(facts_find(&opened, "driver").value, "mlx5_core");
}

TEST(a_fact_is_one_whole_line_or_is_left_out)
{
	struct facts facts = { 0 };

	facts_add(&facts, "firmware", "1.2 beta\nruns 9");
	assert_string_equal(facts.text, "firmware 1.2 beta\n");
	for (size_t i = 0; i < sizeof(facts.text); i++)
		facts_add_total(&facts, "filler", 123456);
	assert_int_equal(facts.text[strlen(facts.text) - 1], '\n');
	assert_int_equal(facts_number(&facts, "filler"), 123456);
	assert_int_equal(facts_number(&facts, "runs"), 0);
}

TEST_MAIN()
