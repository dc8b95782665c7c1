// Checks that resuming a capture file removes only a partly written last record, and rejects a file
// that spliced did not write. The input is tried as a whole file, and after each format's header.
#include "mirror/resume.h"

#include <errno.h>

#include "fuzz.h"
#include "spliced/wire/capture/dump.h"
#include "spliced/wire/capture/pcapng.h"

void fuzz_prepare(void)
{
}

static uint32_t number_at(struct bytes file, size_t at)
{
    uint32_t number;
    memcpy(&number, file.data + at, sizeof(number));
    return number;
}

static int64_t model_blocks(struct bytes file)
{
    size_t at = 0;
    while (file.length - at >= PCAPNG_BLOCK_SHORTEST) {
        uint32_t length = number_at(file, at + 4);
        if (length < PCAPNG_BLOCK_SHORTEST || length > PCAPNG_BLOCK_LONGEST || length % 4 != 0)
            return -EILSEQ;
        if (length > file.length - at)
            break;
        if (number_at(file, at + length - 4) != length)
            return -EILSEQ;
        at += length;
    }
    return (int64_t)at;
}

static int64_t model_lines(struct bytes file)
{
    return (const char *)memrchr(file.data, '\n', file.length) - file.data + 1;
}

static void check_file(const struct capture_format *format, struct bytes header, struct bytes file)
{
    int64_t point = resume_point(memory_file(file), (int64_t)file.length, format);
    if (!bytes_are_equal((struct bytes){file.data, MIN(file.length, header.length)}, header)) {
        require(point == -EILSEQ);
        return;
    }
    require(point == (format == &capture_pcapng ? model_blocks(file) : model_lines(file)));
    if (point < 0)
        return;
    require(point >= (int64_t)header.length);
    int kept = memory_file((struct bytes){file.data, (size_t)point});
    require(resume_point(kept, point, format) == point);
}

void fuzz_one(struct bytes input)
{
    // resume_point reads only the end of a larger file, which the reference models do not imitate.
    if (input.length > MIB / 2)
        return;
    const struct capture_format *formats[] = {&capture_pcapng, &capture_text, &capture_hex};
    for (size_t i = 0; i < ARRAY_LENGTH(formats); i++) {
        AUTO_TEXT struct text file = {0};
        formats[i]->add_header(&file);
        size_t header_length = file.length;
        text_add_bytes(&file, input.data, input.length);
        struct bytes header = {file.data, header_length};
        check_file(formats[i], header, input);
        check_file(formats[i], header, bytes_of(&file));
    }
}
