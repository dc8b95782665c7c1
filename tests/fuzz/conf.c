// Checks that a conf is either rejected with a reason, or prints as a conf with the same meaning.
// No secret may appear in the output.
#include "spliced/conf/conf.h"

#include <stdio.h>

#include "conf/syntax/spelling.h"
#include "fuzz.h"
#include "jail.h"
#include "mutate.h"
#include "spliced/conf/match/access.h"
#include "spliced/conf/match/routing.h"

#define PATH "/etc/spliced.conf"

// Nearly every word of an input is a typo. Spelling suggestions for all would take most of the
// time.
#define MAX_OFFERS 50

static unsigned offers;

bool __real_nearest_offer(struct nearest *nearest, const char *candidate);
bool __wrap_nearest_offer(struct nearest *nearest, const char *candidate);

bool __wrap_nearest_offer(struct nearest *nearest, const char *candidate)
{
    return offers++ < MAX_OFFERS && __real_nearest_offer(nearest, candidate);
}

static bool is_valid(const char *before, const char *path, const char *after)
{
    AUTO_TEXT struct text source = {0};
    AUTO_TEXT struct text report = {0};
    text_printf(&source, "listen a { bind :1; to 192.0.2.1:1 }\n%s%s%s\n", before, path, after);
    const struct conf *conf = conf_parse(PATH, source.data, source.length, false, &report);
    conf_release(conf);
    return conf != NULL;
}

// Checks that paths cannot escape the jail, before any input runs. The jail's empty file must be
// reachable as /etc/empty, and not by its real path.
void fuzz_prepare(void)
{
    static const char *const uses[][2] = {
        {"include \"", "\""},
        {"pid-file \"/log/a${file:", "}\""},
        {"listen b { bind :2; to \"file:", "\" }"},
    };
    jail_build();
    AUTO_TEXT struct text outside = {0};
    AUTO_TEXT struct text through_parent = {0};
    text_printf(&outside, "%s/etc/empty", scratch_folder());
    text_printf(&through_parent, "/..%s", strrchr(scratch_folder(), '/'));
    text_add(&through_parent, "/etc/empty");
    jail_lock(true);
    for (size_t i = 0; i < ARRAY_LENGTH(uses); i++) {
        require(is_valid(uses[i][0], "/etc/empty", uses[i][1]));
        require(!is_valid(uses[i][0], outside.data, uses[i][1]));
        require(!is_valid(uses[i][0], through_parent.data, uses[i][1]));
    }
    // A glob that finds the cycle fails.
    require(!is_valid("include ", "/e*/cycl?", ""));
    require(is_valid("include /.?", strrchr(scratch_folder(), '/'), "/e*/cycl?"));
    jail_lock(false);
}

static void require_safe_to_print(const struct text *text, bool may_hold_secret)
{
    struct bytes bytes = bytes_of(text);
    for (size_t at = 0; at < bytes.length;) {
        size_t length = text_character_length(bytes.data + at, bytes.length - at);
        require(length > 0 || bytes.data[at] == '\n');
        at += MAX(length, 1);
    }
    require(bytes.length == 0 || bytes.data[bytes.length - 1] == '\n');
    require(may_hold_secret || !strcasestr(bytes.data, JAIL_SECRET));
}

// Whether the input has enough of the secret's letter, plain or escaped, to spell it by itself.
static bool could_spell_secret(struct bytes input)
{
    unsigned count = 0;
    for (size_t i = 0; i < input.length; i++) {
        bool is_escaped = input.length - i >= 3 && input.data[i] == 'x' &&
                          (input.data[i + 2] == 'a' || input.data[i + 2] == 'A');
        count += input.data[i] == 'j' || input.data[i] == 'J' || is_escaped;
    }
    return count >= 3;
}

static const char *destination(const struct listen_conf *listener, const struct route_facts *facts)
{
    if (!access_allows(listener, facts->client))
        return "refused";
    size_t chosen = routing_choose(listener, facts);
    // If routing does not wait for a client's first bytes, those bytes must not affect the route.
    struct route_facts silent = {facts->client, PROTOCOL_OTHER, "", {0}};
    require(routing_needs_bytes(listener, facts->client) ||
            routing_choose(listener, &silent) == chosen);
    const char *name = listen_target(listener, chosen)->name;
    return name ? name : "nowhere";
}

static void require_same_decisions(const struct listen_conf *one, const struct listen_conf *other)
{
    static const struct endpoint clients[] = {
        {.family = AF_INET, .ip = {[10] = 0xff, 0xff, 10, 0, 0, 1}},
        {.family = AF_INET6, .ip = {[15] = 1}},
        {.family = AF_UNIX},
    };
    for (size_t i = 0; i < ARRAY_LENGTH(clients); i++) {
        const struct route_facts cases[] = {
            {&clients[i], PROTOCOL_TLS, "www.example.com", {"\2h2", 3}},
            {&clients[i], PROTOCOL_TLS, "b.a", {0}},
            {&clients[i], PROTOCOL_SSH, "", {0}},
        };
        for (size_t j = 0; j < ARRAY_LENGTH(cases); j++)
            require(strcmp(destination(one, &cases[j]), destination(other, &cases[j])) == 0);
    }
}

static void require_same_meaning(const struct conf *one, const struct conf *other)
{
    require(one->listener_count == other->listener_count);
    require(one->upstream_count == other->upstream_count);
    for (size_t i = 0; i < one->listener_count; i++) {
        const struct listen_conf *ours = &one->listeners[i], *theirs = &other->listeners[i];
        require(ours->bind_count == theirs->bind_count && ours->rule_count == theirs->rule_count);
        require(ours->route_count == theirs->route_count);
        require(ours->mirror_count == theirs->mirror_count);
        require(ours->relay.idle_timeout == theirs->relay.idle_timeout);
        require(ours->relay.half_close_timeout == theirs->relay.half_close_timeout);
        require_same_decisions(ours, theirs);
    }
}

static void check_round_trip(const struct conf *conf, bool show_secrets, bool may_hold_secret)
{
    AUTO_TEXT struct text printed = {0};
    AUTO_TEXT struct text printed_again = {0};
    AUTO_TEXT struct text report = {0};
    conf_print(conf, show_secrets, &printed);
    require_safe_to_print(&printed, may_hold_secret);
    // From another folder, since what is printed must not depend on where it is kept.
    const struct conf *again =
        conf_parse("/log/printed.conf", printed.data, printed.length, show_secrets, &report);
    if (again)
        conf_print(again, show_secrets, &printed_again);
    if (!bytes_are_equal(bytes_of(&printed), bytes_of(&printed_again)))
        fprintf(stderr, "%s\nbecame\n%s%s\n", text_string(&printed), text_string(&report),
                text_string(&printed_again));
    require(again && bytes_are_equal(bytes_of(&printed), bytes_of(&printed_again)));
    require_same_meaning(conf, again);
    conf_release(again);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max, unsigned seed)
{
    return mutate_conf(data, size, max, seed);
}

void fuzz_one(struct bytes input)
{
    offers = 0;
    jail_lock(true);
    bool may_hold_secret = could_spell_secret(input);
    AUTO_TEXT struct text report = {0};
    const struct conf *conf = conf_parse(PATH, input.data, input.length, false, &report);
    require(conf || report.length > 0);
    require_safe_to_print(&report, may_hold_secret);
    if (conf) {
        check_round_trip(conf, false, may_hold_secret);
        check_round_trip(conf, true, true);
    }
    conf_release(conf);
    jail_lock(false);
}
