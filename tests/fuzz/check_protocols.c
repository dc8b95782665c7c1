// Checks that the dialogues of the postgres, mysql, redis and ldap checks send the same bytes and
// reach the same verdict however the server's bytes are split, and that a reason is printable and
// holds no password. An input is one byte that chooses the check, and what the server sends.
#include "upstream/health/protocol/dialogue.h"

#include "fuzz.h"

// It appears in none of our own messages.
#define PASSWORD "~pw~"

void fuzz_prepare(void)
{
    struct failure failure;
    require(login_crypto_prepare(&failure) == 0);
}

static void converse(struct dialogue *dialogue, struct bytes input, bool splits)
{
    dialogue_start(dialogue);
    size_t used = 0;
    size_t received = splits ? 0 : input.length;
    while (dialogue->next == DIALOGUE_READ) {
        AUTO_FREE char *unread = exact_copy(input.data + used, received - used);
        used += dialogue_read(dialogue, (struct bytes){unread, received - used});
        require(used <= received);
        if (dialogue->next == DIALOGUE_START_TLS)
            dialogue_resume_in_tls(dialogue);
        else if (received == input.length)
            break;
        else
            received = next_cut(input, received);
    }
    require(dialogue->next == DIALOGUE_READ || dialogue->verdict != DIALOGUE_UNDECIDED);
    require(text_is_printable(text_string(&dialogue->reason)));
    require(dialogue->state == 0 || !dialogue->conf->password ||
            !strstr(text_string(&dialogue->reason), PASSWORD));
}

void fuzz_one(struct bytes input)
{
    static const enum check_kind kinds[] = {CHECK_POSTGRES, CHECK_MYSQL, CHECK_REDIS, CHECK_LDAP};
    static struct scram_cache cache;
    if (input.length == 0)
        return;
    uint8_t choice = (uint8_t)input.data[0];
    struct bytes reply = {input.data + 1, input.length - 1};
    struct check_conf conf = {.kind = kinds[choice & 3],
                              .user = "u",
                              .password = choice & 4 && (choice & 3) != 3 ? PASSWORD : NULL,
                              .role = choice & 8 ? CHECK_ROLE_PRIMARY : CHECK_ROLE_ANY};
    struct dialogue whole = {.conf = &conf, .scram_cache = &cache, .wants_tls = choice & 16};
    struct dialogue split = whole;
    converse(&whole, reply, false);
    converse(&split, reply, true);
    require(whole.verdict == split.verdict && whole.next == split.next);
    // RSA's padding is random.
    require(whole.output.length == split.output.length);
    require(conf.kind == CHECK_MYSQL ||
            bytes_are_equal(bytes_of(&whole.output), bytes_of(&split.output)));
    dialogue_free(&whole);
    dialogue_free(&split);
}
