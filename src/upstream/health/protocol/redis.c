// `check redis`: AUTH if the check has credentials, then PING, INFO server, INFO replication and
// QUIT. PING is needed because INFO also answers while the server loads its data. Each section has
// its own INFO, because a Redis before 7 takes only one.
#include "upstream/health/protocol/dialogue.h"

#include "upstream/health/protocol/message.h"

enum state {
    AWAITS_FIRST_PONG,
    AWAITS_LOGIN,
    AWAITS_PONG,
    AWAITS_SERVER_INFO,
    AWAITS_REPLICATION_INFO,
};

static void send_command(struct dialogue *dialogue, const char *name, const char *first,
                         const char *second)
{
    const char *words[] = {name, first, second};
    text_printf(&dialogue->output, "*%d\r\n", 1 + (first != NULL) + (second != NULL));
    for (size_t i = 0; i < ARRAY_LENGTH(words); i++)
        if (words[i])
            text_printf(&dialogue->output, "$%zu\r\n%s\r\n", strlen(words[i]), words[i]);
}

static void leave(struct dialogue *dialogue)
{
    send_command(dialogue, "QUIT", NULL, NULL);
    dialogue->next = DIALOGUE_AWAIT_CLOSE;
}

static void send_ping(struct dialogue *dialogue)
{
    send_command(dialogue, "PING", NULL, NULL);
    dialogue->awaited = "the answer to PING";
}

static void send_info(struct dialogue *dialogue, const char *section, enum state state)
{
    send_command(dialogue, "INFO", section, NULL);
    dialogue->state = (int)state;
    dialogue->awaited = "the answer to INFO";
}

static void start(struct dialogue *dialogue)
{
    const struct check_conf *conf = dialogue->conf;
    if (!conf->user && !conf->password) {
        send_ping(dialogue);
        return;
    }
    send_command(dialogue, "AUTH", conf->user, conf->password ? conf->password : "");
    dialogue->state = AWAITS_LOGIN;
    dialogue->awaited = "the answer to AUTH";
}

static void decide_on_error(struct dialogue *dialogue, struct bytes text)
{
    bool is_busy = message_starts_with(text, "BUSY ") ||
                   message_starts_with(text, "ERR max number of clients");
    // This error repeats the command's arguments, and may cut the password short.
    if (message_starts_with(text, "ERR unknown command") && dialogue->state == AWAITS_LOGIN)
        text = string_bytes("ERR unknown command AUTH");
    dialogue_decide_quoting(dialogue, is_busy ? DIALOGUE_BUSY : DIALOGUE_FAILED, "error", text);
    leave(dialogue);
}

static bool has_line(struct bytes info, const char *line)
{
    while (info.length) {
        struct bytes next = message_take_until(&info, '\n');
        if (message_is(message_take_until(&next, '\r'), line))
            return true;
    }
    return false;
}

// While Redis waits for its replicas before it exits, it answers PING but blocks every write.
static void read_server_info(struct dialogue *dialogue, struct bytes info)
{
    static const char field[] = "\nshutdown_in_milliseconds:";
    if (memmem(info.data, info.length, field, strlen(field))) {
        dialogue_decide(dialogue, DIALOGUE_FAILED, "it is shutting down");
        leave(dialogue);
    } else {
        send_info(dialogue, "replication", AWAITS_REPLICATION_INFO);
    }
}

static void decide_on_replication(struct dialogue *dialogue, struct bytes info)
{
    bool is_replica = has_line(info, "role:slave");
    if (is_replica && !has_line(info, "master_link_status:up"))
        dialogue_decide(dialogue, DIALOGUE_FAILED, "it is a replica with no link to its primary");
    else if (is_replica || has_line(info, "role:master"))
        dialogue_decide_role(dialogue, !is_replica);
    else if (dialogue->conf->role == CHECK_ROLE_ANY) // such as Sentinel
        dialogue_decide(dialogue, DIALOGUE_PASSED, "answered PING");
    else
        dialogue_decide(dialogue, DIALOGUE_FAILED, "INFO replication names no role");
    leave(dialogue);
}

static size_t read_reply(struct dialogue *dialogue, struct bytes input)
{
    const char *end = memmem(input.data, input.length, "\r\n", 2);
    char type = input.data[0];
    if (type != '+' && type != '-' && type != '$') {
        dialogue_abort_unexpected(dialogue, "Redis", input);
        return 0;
    }
    if (!end)
        return 0;
    struct bytes rest = input;
    message_take(&rest, 1);
    struct bytes line = message_take(&rest, (size_t)(end - rest.data));
    message_take(&rest, 2);
    long length = message_decimal(line);
    if (type == '-') {
        decide_on_error(dialogue, line);
    } else if (type == '+' && dialogue->state == AWAITS_LOGIN && message_is(line, "OK")) {
        send_ping(dialogue);
        dialogue->state = AWAITS_PONG;
    } else if (type == '+' && message_is(line, "PONG") &&
               (dialogue->state == AWAITS_FIRST_PONG || dialogue->state == AWAITS_PONG)) {
        send_info(dialogue, "server", AWAITS_SERVER_INFO);
    } else if (type == '$' && length >= 0 &&
               (dialogue->state == AWAITS_SERVER_INFO ||
                dialogue->state == AWAITS_REPLICATION_INFO)) {
        if (rest.length < (size_t)length + 2)
            return 0;
        struct bytes info = message_take(&rest, (size_t)length + 2);
        if (dialogue->state == AWAITS_SERVER_INFO)
            read_server_info(dialogue, info);
        else
            decide_on_replication(dialogue, info);
    } else {
        dialogue_abort_unexpected(dialogue, "Redis", input);
    }
    return input.length - rest.length;
}

const struct dialogue_ops redis_dialogue_ops = {.start = start, .read = read_reply};
