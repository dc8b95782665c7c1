#include "upstream/health/protocol/dialogue.h"

#include "upstream/health/protocol/message.h"

#define QUOTED_TEXT 200
#define QUOTED_BYTES 40

static const struct dialogue_ops *const ops[] = {
    [CHECK_POSTGRES] = &postgres_dialogue_ops,
    [CHECK_MYSQL] = &mysql_dialogue_ops,
    [CHECK_REDIS] = &redis_dialogue_ops,
    [CHECK_LDAP] = &ldap_dialogue_ops,
};

bool dialogue_exists_for(enum check_kind kind)
{
    return kind < ARRAY_LENGTH(ops) && ops[kind];
}

void dialogue_start(struct dialogue *dialogue)
{
    ops[dialogue->conf->kind]->start(dialogue);
}

size_t dialogue_read(struct dialogue *dialogue, struct bytes input)
{
    struct bytes rest = input;
    while (dialogue->next == DIALOGUE_READ && rest.length) {
        size_t length = ops[dialogue->conf->kind]->read(dialogue, rest);
        if (length == 0)
            break;
        message_take(&rest, length);
    }
    return input.length - rest.length;
}

void dialogue_resume_in_tls(struct dialogue *dialogue)
{
    dialogue->next = DIALOGUE_READ;
    dialogue->is_private = true;
    ops[dialogue->conf->kind]->resume_in_tls(dialogue);
}

bool dialogue_is_out_of_memory(const struct dialogue *dialogue)
{
    return dialogue->output.failed || dialogue->reason.failed;
}

void dialogue_free(struct dialogue *dialogue)
{
    text_free(&dialogue->output);
    text_free(&dialogue->reason);
}

void dialogue_decide(struct dialogue *dialogue, enum dialogue_verdict verdict, const char *format,
                     ...)
{
    if (dialogue->verdict != DIALOGUE_UNDECIDED)
        return;
    dialogue->verdict = verdict;
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&dialogue->reason, format, arguments);
    va_end(arguments);
}

void dialogue_decide_role(struct dialogue *dialogue, bool is_primary)
{
    enum check_role other = is_primary ? CHECK_ROLE_REPLICA : CHECK_ROLE_PRIMARY;
    dialogue_decide(dialogue, dialogue->conf->role == other ? DIALOGUE_OTHER_ROLE : DIALOGUE_PASSED,
                    "it is a %s", is_primary ? "primary" : "replica");
}

void dialogue_decide_quoting(struct dialogue *dialogue, enum dialogue_verdict verdict,
                             const char *label, struct bytes text)
{
    const char *password = dialogue->conf->password;
    AUTO_TEXT struct text quote = {0};
    for (size_t i = 0; i < QUOTED_TEXT && text.length; i++) {
        if (password && password[0] && message_starts_with(text, password)) {
            message_take(&text, strlen(password));
            text_add(&quote, "[hidden]");
        } else if (text.data[0] == '"') {
            text_add_bytes(&quote, message_take(&text, 1).data, 1);
        } else {
            text_add_escaped(&quote, message_take(&text, 1).data, 1);
        }
    }
    dialogue_decide(dialogue, verdict, "%s%s%s", label, quote.length ? ": " : "",
                    text_string(&quote));
}

void dialogue_abort(struct dialogue *dialogue, const char *reason)
{
    dialogue_decide(dialogue, DIALOGUE_FAILED, "%s", reason);
    dialogue->next = DIALOGUE_CLOSE;
}

void dialogue_abort_unexpected(struct dialogue *dialogue, const char *protocol, struct bytes input)
{
    // A later message could repeat a part of the password.
    AUTO_TEXT struct text quote = {0};
    text_add_escaped(&quote, input.data, MIN(input.length, QUOTED_BYTES));
    if (dialogue->state == 0)
        dialogue_decide(dialogue, DIALOGUE_FAILED, "the answer is not %s: \"%s\"", protocol,
                        text_string(&quote));
    else
        dialogue_decide(dialogue, DIALOGUE_FAILED, "an unexpected message came in place of %s",
                        dialogue->awaited);
    dialogue->next = DIALOGUE_CLOSE;
}
