#include "spliced/proxy/recent/recent_list.h"

#include <pthread.h>

struct entry {
    pthread_mutex_t lock;
    uint64_t number; // counts the ring's entries from 1; 0 if it is unused
    bool is_prepared;
    struct summary summary;
};

// Arrays are indexed by whether the ending was bad.
struct recent_list {
    _Atomic uint64_t last_numbers[2];
    struct entry rings[2][RECENT_COUNT];
    struct text prepared; // `ended` records
    struct bytes unread[2];
};

// A zeroed mutex is ready for use, so entries take no memory until they are written.
struct recent_list *recent_list_new(void)
{
    return calloc(1, sizeof(struct recent_list));
}

void recent_list_free(struct recent_list *list)
{
    if (list)
        text_free(&list->prepared);
    free(list);
}

static void put(struct recent_list *list, bool is_bad, uint64_t number,
                const struct summary *summary)
{
    struct entry *entry = &list->rings[is_bad][number % RECENT_COUNT];
    pthread_mutex_lock(&entry->lock);
    if (number > entry->number) {
        entry->number = number;
        entry->is_prepared = false;
        entry->summary = *summary;
    }
    pthread_mutex_unlock(&entry->lock);
}

void recent_list_add(struct recent_list *list, const struct summary *summary)
{
    bool is_bad = ending_is_bad(summary->reason, summary->transport == TRANSPORT_UDP);
    put(list, is_bad, ++list->last_numbers[is_bad], summary);
}

static size_t used_length(struct recent_list *list, bool is_bad)
{
    uint64_t last = list->last_numbers[is_bad];
    return (size_t)MIN(last + 1, RECENT_COUNT);
}

static int compare_ends(const void *left, const void *right)
{
    nanoseconds one = ((const struct summary *)left)->taken_at;
    nanoseconds other = ((const struct summary *)right)->taken_at;
    return (one < other) - (one > other);
}

struct summary *recent_list_copy(struct recent_list *list, size_t *count)
{
    struct summary *copies = reallocarray(NULL, (size_t)2 * RECENT_COUNT, sizeof(*copies));
    *count = 0;
    if (!copies)
        return NULL;
    for (int is_bad = 0; is_bad <= 1; is_bad++) {
        for (size_t i = 0; i < used_length(list, is_bad); i++) {
            struct entry *entry = &list->rings[is_bad][i];
            pthread_mutex_lock(&entry->lock);
            if (entry->number)
                copies[(*count)++] = entry->summary;
            pthread_mutex_unlock(&entry->lock);
        }
    }
    qsort(copies, *count, sizeof(*copies), compare_ends);
    return copies;
}

static void codec_entry(struct state_codec *codec, bool *is_bad, uint64_t *number,
                        struct summary *summary)
{
    codec_begin(codec, "ended");
    *is_bad = codec_flag(codec, "bad", *is_bad);
    codec_count(codec, "number", number);
    summary_codec(codec, summary);
    codec_end(codec);
}

static void write_entries(struct recent_list *list, struct text *out)
{
    bool is_preparing = out == &list->prepared;
    bool skips_prepared = !is_preparing && list->prepared.length;
    for (int ring = 0; ring <= 1; ring++) {
        bool is_bad = ring;
        for (size_t i = 0; i < used_length(list, is_bad); i++) {
            struct entry *entry = &list->rings[ring][i];
            struct summary summary;
            pthread_mutex_lock(&entry->lock);
            uint64_t number = skips_prepared && entry->is_prepared ? 0 : entry->number;
            if (number)
                summary = entry->summary;
            entry->is_prepared |= is_preparing;
            pthread_mutex_unlock(&entry->lock);
            if (number)
                codec_entry(&(struct state_codec){.out = out}, &is_bad, &number, &summary);
        }
    }
}

void recent_list_prepare_save(struct recent_list *list)
{
    text_free(&list->prepared);
    write_entries(list, &list->prepared);
    if (list->prepared.failed)
        text_free(&list->prepared);
}

void recent_list_cancel_save(struct recent_list *list)
{
    text_free(&list->prepared);
}

static void codec_list(struct state_codec *codec, struct recent_list *list, struct bytes parts[2])
{
    list->last_numbers[0] = codec_number(codec, "last_other", list->last_numbers[0], INT64_MAX);
    list->last_numbers[1] = codec_number(codec, "last_bad", list->last_numbers[1], INT64_MAX);
    codec_bytes(codec, "entries", &parts[0]);
    codec_bytes(codec, "late_entries", &parts[1]);
}

void recent_list_save(struct recent_list *list, struct state_codec *codec)
{
    AUTO_TEXT struct text late = {0};
    write_entries(list, &late);
    struct bytes parts[] = {{list->prepared.data, list->prepared.length},
                            {late.data, late.failed ? 0 : late.length}};
    codec_list(codec, list, parts);
}

void recent_list_load(struct recent_list *list, struct state_codec *codec)
{
    codec_list(codec, list, list->unread);
}

static int read_entries(struct recent_list *list, struct bytes records, struct failure *failure)
{
    AUTO_TEXT struct text copy = {0};
    text_add_bytes(&copy, records.data, records.length);
    if (copy.failed)
        return failure_out_of_memory(failure);
    struct state state = {0};
    int result = state_parse(copy.data, copy.length, &state, failure);
    for (size_t i = 0; i < state.record_count && result == 0; i++) {
        struct state_codec codec = {.record = &state.records[i]};
        struct summary summary = {0};
        bool is_bad = false;
        uint64_t number = 0;
        codec_entry(&codec, &is_bad, &number, &summary);
        if (state_record_is(codec.record, "ended") && !codec.bad_key)
            put(list, is_bad, number, &summary);
    }
    state_free(&state);
    return result;
}

void recent_list_finish_load(struct recent_list *list)
{
    for (size_t i = 0; i < ARRAY_LENGTH(list->unread); i++) {
        struct failure failure;
        if (list->unread[i].length && read_entries(list, list->unread[i], &failure) < 0)
            log_warn("the list of recent connections is lost: %s", failure.message);
        list->unread[i] = (struct bytes){0};
    }
}
