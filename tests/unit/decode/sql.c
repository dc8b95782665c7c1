#include "unit.h"

#include "decode/sql.h"

static void expect_shape(enum sql_dialect dialect, const char *sql, const char *expected)
{
    AUTO_TEXT struct text text = {0}, shape = {0};
    assert_false(sql_describe(dialect, (struct bytes){sql, strlen(sql)}, &text, &shape));
    assert_string_equal(text_string(&text), sql);
    assert_string_equal(text_string(&shape), expected);
}

UNIT_TEST(postgres_shapes_hold_no_literal)
{
    const char *const cases[][2] = {
        {" select\n\t1 ; ", "select $1"},
        {"select a-1, a + -1.5e-3, -.5, 0x1f, t1.c2", "select a-$1, a + $2, $3, $4, t1.c2"},
        {"select 'a''b\\', E'a\\'b'\n'\\'c', U&'d', B'1', x'f'", "select $1, $2, $3, $4, $5"},
        {"select $$a'$$, $t$ $$ $t$, a$b, \"x 1\"", "select $1, $2, a$b, \"x 1\""},
        {"select /* a /* 'b */ c */ 1 -- d\n# 2", "select $1 # $2"},
        {"where a in (1, -2, null) and b = $7", "where a in (...) and b = $1"},
        {"a IN ($1::int) or a in (select 1)", "a IN (...) or a in (select $1)"},
        {"values (1, f(2)), (3, ')') returning a", "values ($1, f($2)), ... returning a"},
        {"a = true and b is not null or array[1,2]", "a = $1 and b is not null or array[...]"},
        {"select 'cut", "select $1"},
        {"select $x$cut", "select $1"},
        {"a in (1, 2,", "a in (...)"},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(cases); i++)
        expect_shape(SQL_POSTGRES, cases[i][0], cases[i][1]);
}

UNIT_TEST(mysql_shapes_hold_no_literal)
{
    expect_shape(SQL_MYSQL, "select \"a\\\"b\", 'c\\'', `d 1`, ? # e", "select ?, ?, `d 1`, ?");
    expect_shape(SQL_MYSQL, "/*!40101 SET a=1 */ /* /* */;", "SET a=?");
    expect_shape(SQL_MYSQL, "select 1--1 -- a", "select ?-?");
}

static void expect_hidden_wherever_cut(enum sql_dialect dialect, const char *sql)
{
    for (size_t length = 0; length <= strlen(sql); length++) {
        AUTO_TEXT struct text text = {0}, shape = {0};
        bool has_secret = sql_describe(dialect, (struct bytes){sql, length}, &text, &shape);
        assert_true(has_secret || length < strlen(sql));
        if (strpbrk(text_string(&text), "Z7") || strpbrk(text_string(&shape), "Z7"))
            fail_msg("%s", text_string(&text));
    }
}

UNIT_TEST(passwords_are_hidden)
{
    const char *const postgres[] = {
        "create role a login encrypted PASSWORD /* Z */ E'Z\\'Z'",
        "alter user a password \"Z\"",
        "alter user a password Z",
        "update users set password = 7",
        "do $$ begin alter role a password 'Z'; end $$",
        "create subscription s connection 'host=h password=Z' publication p",
        "create subscription s connection 'postgres://u:Z@h/d' publication p",
        "create user mapping for a server s options (user 'u', password 'Z')",
        "select dblink_connect('Z')",
        "select pgp_sym_encrypt(a, 'Z')",
    };
    const char *const mysql[] = {
        "create user 'a'@'%' identified by 'Z'",
        "create user a identified by Z",
        "alter user a identified with p as 0x77 replace \"Z\"",
        "set password for a = password('Z')",
        "change master to MASTER_PASSWORD='Z'",
        "/*!80000 grant all on *.* to a identified by 'Z' */",
    };
    for (size_t i = 0; i < ARRAY_LENGTH(postgres); i++)
        expect_hidden_wherever_cut(SQL_POSTGRES, postgres[i]);
    for (size_t i = 0; i < ARRAY_LENGTH(mysql); i++)
        expect_hidden_wherever_cut(SQL_MYSQL, mysql[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(postgres_shapes_hold_no_literal),
        cmocka_unit_test(mysql_shapes_hold_no_literal),
        cmocka_unit_test(passwords_are_hidden),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
