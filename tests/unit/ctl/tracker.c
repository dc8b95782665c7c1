#include "unit.h"

#include "ctl/capture/tracker.h"
#include "spliced/wire/capture/pcapng.h"

struct seen {
    struct text file;
    uint64_t opened, ended, forgotten, bytes, missing, id;
    char listener[16];
};

static void note(void *context, const struct flow_event *event)
{
    struct seen *seen = context;
    if (event->kind == FLOW_OPEN)
        assert_int_equal(event->flow->number, seen->opened++);
    if (event->kind == FLOW_DATA) {
        assert_memory_equal(event->bytes, seen->file.data + event->file_offset, event->length);
        seen->bytes += event->length;
    }
    seen->missing += event->kind == FLOW_GAP ? event->length : 0;
    if (event->kind != FLOW_END)
        return;
    seen->ended++;
    seen->forgotten += event->flow->ending == FLOW_FORGOTTEN;
    seen->id = event->flow->id;
    if (event->flow->listener)
        strncpy(seen->listener, event->flow->listener, sizeof(seen->listener) - 1);
}

// Returns how much of the file was read.
static size_t read_all(struct seen *seen, size_t length)
{
    struct tracker tracker;
    assert_int_equal(tracker_init(&tracker, (struct tracker_limits){2, 2, 300, 0}, note, seen), 0);
    AUTO_FREE char *exact = malloc(length + !length);
    assert_non_null(exact);
    memcpy(exact, seen->file.data, length);
    struct block_parser parser = {0};
    struct packet packet;
    struct failure failure;
    size_t at = 0;
    for (ssize_t size; (size = block_parse(&parser, (struct bytes){exact + at, length - at},
                                           &packet, &failure)) > 0;
         at += (size_t)size) {
        struct dissection found;
        if (packet.frame.data && segment_parse(&packet, &found) == SEGMENT_TCP)
            assert_int_equal(
                tracker_add(&tracker, &packet, &found.segment, found.segment.payload.data - exact),
                0);
        assert_in_range(tracker.open_count, 0, 2);
        assert_in_range(tracker.shared.held_bytes, 0, 300);
    }
    tracker_finish(&tracker);
    assert_int_equal(seen->opened, seen->ended);
    return at;
}

// Each flow has 10 bytes, with a gap of 5 GiB in their middle.
static void write_flows(struct text *file, uint16_t count)
{
    capture_pcapng.add_header(file);
    for (uint16_t i = 1; i <= count; i++) {
        struct capture_flow flow = {.id = i,
                                    .listener = "a b\\\n",
                                    .server = "db",
                                    .client = {.family = AF_INET, .port = i},
                                    .local = {.family = AF_INET},
                                    .server_port = 80,
                                    .is_taken = {true, true}};
        capture_join(&capture_pcapng, file, &flow, 0, 1);
        struct capture_event data = {.kind = CAPTURE_DATA, .bytes = "hello", .length = 5};
        capture_add(&capture_pcapng, file, &flow, &data);
        data.offset = 5 + ((uint64_t)5 << 30);
        capture_add(&capture_pcapng, file, &flow, &data);
    }
}

UNIT_TEST(reads_what_the_mirror_writes_and_forgets_the_oldest_flows)
{
    struct seen seen = {0};
    write_flows(&seen.file, 5);
    assert_int_equal(read_all(&seen, seen.file.length), seen.file.length);
    assert_int_equal(seen.opened, 5);
    assert_int_equal(seen.forgotten, 3);
    assert_int_equal(seen.bytes, 50);
    assert_int_equal(seen.missing, (uint64_t)25 << 30);
    assert_int_equal(seen.id, 5);
    assert_string_equal(seen.listener, "a b\\\n");
    text_free(&seen.file);
}

UNIT_TEST(damaged_files_keep_the_promises_of_the_events)
{
    unsigned seed = 1;
    for (int round = 0; round < 5000; round++) {
        struct seen seen = {0};
        write_flows(&seen.file, 2);
        for (int i = 0; i <= round % 8; i++)
            seen.file.data[(size_t)rand_r(&seed) % seen.file.length] = (char)rand_r(&seed);
        size_t length = seen.file.length - (size_t)rand_r(&seed) % 200;
        assert_in_range(read_all(&seen, length), 0, length);
        text_free(&seen.file);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_what_the_mirror_writes_and_forgets_the_oldest_flows),
        cmocka_unit_test(damaged_files_keep_the_promises_of_the_events),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
