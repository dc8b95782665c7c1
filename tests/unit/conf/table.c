// Tests the table machinery with a small table of directives defined here.
#include "conf/syntax/parser.h"

#include <string.h>

#include "conf/directives/values.h"
#include "conf/syntax/printer.h"

#include "unit.h"

struct probe {
    struct item head;
    enum {
        PROBE_LIST,
        PROBE_SCRIPT
    } kind;
    uint16_t *ports;
    size_t port_count;
    bool is_quiet;
    const char *label;
    struct cidr *networks;
    size_t network_count;
};

struct top {
    struct item head;
    struct probe *probes;
    size_t probe_count;
};

static const struct field probe_fields[] = {
    {"kind", FIELD_WORD, VALUE_AT(struct probe, kind), .type = &choice_type,
     .choices = (const char *const[]){"list", "script", NULL}},
    {"port", FIELD_WORD, ARRAY_AT(struct probe, ports, port_count), .type = &number_type, .max = 99,
     .kinds = KIND(PROBE_LIST)},
    {"quiet", FIELD_FLAG, VALUE_AT(struct probe, is_quiet)},
    {"label", FIELD_OPTION, VALUE_AT(struct probe, label), .type = &name_type, .is_required = true},
    {"from", ARRAY_AT(struct probe, networks, network_count), .type = &cidr_type, .repeats = true,
     .kinds = KIND(PROBE_SCRIPT)},
    {0},
};

static void finish_probe(struct loader *loader, void *item)
{
    const struct probe *probe = item;
    if (probe->is_quiet)
        loader_warn(loader, probe->head.location, "quiet");
}

static const struct shape probe_shape = {.fields = probe_fields, .finish = finish_probe};
static const struct field top_fields[] = {
    {"probe", ARRAY_AT(struct top, probes, probe_count), .shape = &probe_shape, .repeats = true},
    {0},
};
static const struct shape top_shape = {.fields = top_fields};

// `expected` is the messages and then, for a good conf, its printed form.
static void assert_output(const char *typed, const char *expected)
{
    struct conf conf = {0};
    struct arena arena = {0};
    struct loader loader = {.conf = &conf, .kept = &arena};
    struct source source = {0};
    struct top top = {0};
    assert_int_equal(source_from_memory(&loader, &source, "/c", typed, strlen(typed)), 0);
    parse_source(&loader, &source, &top_shape, &top);
    item_complete(&loader, "top", &top_shape, &top);
    AUTO_TEXT struct text out = {0};
    if (loader_finish(&loader, &out) == 0)
        print_directives(&top_shape, &top, false, &out);
    assert_string_equal(text_string(&out), expected);
    arena_free(&arena);
}

UNIT_TEST(a_list_of_words_ends_at_the_first_option)
{
    assert_output("probe list 1 2 3 label=a", "probe list 1 2 3 label=a\n");
    assert_output("probe list 1 2", "/c:1:1: this probe needs \"label=\"\n");
}

UNIT_TEST(a_flag_takes_no_value_and_a_warning_is_no_error)
{
    assert_output("probe list 1 label=a QUIET",
                  "/c:1:1: warning: quiet\nprobe list 1 quiet label=a\n");
    assert_output("probe list 1 label=a quiet=no",
                  "/c:1:1: warning: quiet\n/c:1:22: \"quiet\" takes no value\n");
}

UNIT_TEST(the_kind_decides_whether_there_is_a_block)
{
    assert_output("probe script label=a { from ::1 ::2; from ::3 }",
                  "\nprobe script label=a {\n    from ::1/128 ::2/128 ::3/128\n}\n");
    assert_output("probe list 1 label=a { from ::1 }", "/c:1:1: \"probe\" takes no { } block\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_list_of_words_ends_at_the_first_option),
        cmocka_unit_test(a_flag_takes_no_value_and_a_warning_is_no_error),
        cmocka_unit_test(the_kind_decides_whether_there_is_a_block),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
