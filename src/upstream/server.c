#include "spliced/upstream/server.h"

#include "spliced/upstream/health/health.h"

struct server_name {
    struct server_name *next;
    char text[];
};

struct server *server_new(struct upstream *upstream, const struct address *address,
                          struct port_shift shift)
{
    struct address_text text = address_shifted_text(address, shift);
    size_t head =
        sizeof(struct server) + upstream->set->worker_count * sizeof(struct server_counts);
    struct server *server = allocate_aligned(head + strlen(text.text) + 1);
    if (!server)
        return NULL;
    server->upstream = upstream;
    server->address = *address;
    server->shift = shift;
    server->address_text = memcpy((char *)server + head, text.text, strlen(text.text) + 1);
    server->name = server->address_text;
    server->admin_state = SERVER_UP;
    server_mark_state_change(server);
    source_ports_init(&server->source_ports);
    health_init_server(server);
    return server;
}

const char *server_keep_name(struct server *server, const char *name)
{
    for (const struct server_name *kept = server->names; kept; kept = kept->next)
        if (strcmp(kept->text, name) == 0)
            return kept->text;
    struct server_name *kept = malloc(sizeof(*kept) + strlen(name) + 1);
    if (!kept)
        return NULL;
    kept->next = server->names;
    server->names = kept;
    return memcpy(kept->text, name, strlen(name) + 1);
}

void server_free(struct server *server)
{
    struct mailbox *mailbox = server->upstream->set->mailbox;
    mailbox_cancel(mailbox, &server->keeps_failing);
    mailbox_cancel(mailbox, &server->refuses_certificate);
    ev_timer_stop(mailbox->loop, &server->sideline_timer);
    monitor_free(server->monitor);
    source_ports_free(&server->source_ports);
    while (server->names) {
        struct server_name *name = server->names;
        server->names = name->next;
        free(name);
    }
    free(server);
}

void server_pin(struct server *server, bool is_pinned)
{
    server->entry.wanted = server->entry.wanted - server->is_pinned + is_pinned;
    server->is_pinned = is_pinned;
}

struct server *server_hold(struct server *server)
{
    server->entry.users++;
    return server;
}

void server_drop(struct server *server)
{
    if (server)
        server->entry.users--;
}

enum server_state server_state(const struct server *server)
{
    return server->admin_state == SERVER_UP ? server->health : server->admin_state;
}

void server_mark_state_change(struct server *server)
{
    server->state_since = clock_now();
    server->state_since_wall = clock_wall();
}

const char *server_state_word(enum server_state state)
{
    static const char *const words[SERVER_STATE_COUNT] = {"unchecked", "up", "down", "draining",
                                                          "disabled"};
    return words[state];
}

struct address server_address_for(const struct server *server, uint16_t dialled)
{
    struct address address = server->address;
    if (server->shift.is_set)
        address_set_port(&address, port_shifted(dialled, server->shift));
    return address;
}

struct address_text server_address_text_for(const struct server *server, uint16_t dialled)
{
    struct address address = server_address_for(server, dialled);
    return address_port(&address) ? address_text(&address)
                                  : address_shifted_text(&address, server->shift);
}

bool server_is_called(const struct server *server, const char *name)
{
    return strcmp(server->name, name) == 0 || strcmp(server->address_text, name) == 0;
}

uint64_t server_bytes(const struct server *server, enum side sender)
{
    uint64_t sum = 0;
    for (unsigned i = 0; i < server->upstream->set->worker_count; i++)
        sum += counter_read(&server->counts[i].bytes[sender]);
    return sum;
}

struct histogram_totals server_response_times(const struct server *server)
{
    struct histogram_totals totals = {0};
    for (unsigned i = 0; i < server->upstream->set->worker_count; i++)
        COUNTERS_SUM(totals, server->counts[i].response_times);
    return totals;
}

struct histogram_totals server_connect_times(const struct server *server)
{
    struct histogram_totals totals = {0};
    COUNTERS_SUM(totals, server->connect_times);
    return totals;
}
