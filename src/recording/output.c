#include "recording/output.h"

#include <stdlib.h>

// A LOST_SAMPLES record with this bit counts what `perf record --filter` was told to drop.
enum { MISC_FILTERED = 1 << 15 };
enum { TID_BITS = 22, MOST_COUNTERS = 1 << 21 };

// The kernel allows no larger group, and each member makes a copy of the sample.
enum { MOST_IN_A_GROUP = 1024 };

// What a sample is to say of itself.
struct claim {
    int event;
    uint64_t period;
    const uint8_t *id; // NULL to keep its own
};

static bool copy_record(struct pb_output *output, struct pb_bytes record, int event)
{
    uint8_t *out = pb_feed(output->ring, record.size, event);
    if (out)
        memcpy(out, record.at, record.size);
    return out;
}

// The period is the last of a sample's fixed parts.
static bool feed_sample(struct pb_output *output, struct pb_bytes sample,
                        const struct pb_format *format, struct claim claim)
{
    struct pb_recorded_event *event = &output->events->list[claim.event];
    event->samples++;
    if (event->is_left_out)
        return true;
    uint32_t rest_at = format->fixed_size;
    uint32_t period_at = rest_at - (format->fixed_offset[PB_PART_PERIOD] ? PB_WORD : 0);
    uint8_t *out = pb_feed(output->ring, period_at + PB_WORD + sample.size - rest_at, claim.event);
    if (!out)
        return false;
    memcpy(out, sample.at, period_at);
    memcpy(out + period_at, &claim.period, PB_WORD);
    memcpy(out + period_at + PB_WORD, sample.at + rest_at, sample.size - rest_at);
    if (claim.id && format->fixed_offset[PB_PART_ID])
        memcpy(out + format->fixed_offset[PB_PART_ID], claim.id, PB_WORD);
    if (claim.id && format->fixed_offset[PB_PART_IDENTIFIER])
        memcpy(out + format->fixed_offset[PB_PART_IDENTIFIER], claim.id, PB_WORD);
    return true;
}

// NULL if there is no room.
static uint64_t *last_count_of(struct pb_output *output, uint64_t id, uint32_t tid)
{
    uint64_t key = id << TID_BITS ^ tid;
    uint32_t number = pb_index_get(&output->by_counter, key);
    if (!number && output->last_counts.count < MOST_COUNTERS) {
        number = pb_array_add(&output->last_counts, sizeof(uint64_t));
        number = number && pb_index_put(&output->by_counter, key, number) ? number : 0;
    }
    return number ? (uint64_t *)output->last_counts.items + number : NULL;
}

static size_t word_if(uint64_t bit)
{
    return bit ? PB_WORD : 0;
}

// For a sample whose counts have been checked to lie within it.
static bool feed_each_count(struct pb_output *output, struct pb_bytes sample, int sampled)
{
    const struct pb_events *events = output->events;
    const struct pb_format *format = &events->list[sampled].format;
    const uint8_t *counts = sample.at + format->fixed_size;
    bool is_group = format->read_format & PERF_FORMAT_GROUP;
    size_t times = word_if(format->read_format & PERF_FORMAT_TOTAL_TIME_ENABLED) +
                   word_if(format->read_format & PERF_FORMAT_TOTAL_TIME_RUNNING);
    size_t stride = PB_WORD + PB_WORD + word_if(format->read_format & PB_FORMAT_LOST);
    uint32_t tid_at = events->list[sampled].is_inherited ? format->fixed_offset[PB_PART_TID] : 0;
    uint32_t tid = tid_at ? pb_u32(sample.at + tid_at + sizeof(uint32_t)) : 0;
    uint64_t count = is_group ? pb_u64(counts) : 1;
    for (size_t i = 0; i < count && i < MOST_IN_A_GROUP; i++) {
        const uint8_t *value = is_group ? counts + PB_WORD + times + i * stride : counts;
        const uint8_t *id = value + PB_WORD + (is_group ? 0 : times);
        int event = is_group ? pb_stream_of_id(events->identities, pb_u64(id)) : sampled;
        uint64_t *last = last_count_of(output, pb_u64(id), tid);
        if (!last) {
            output->uncounted++;
            continue;
        }
        // A count that falls is that of a new thread, which has the tid of an earlier one.
        struct claim claim = {event, pb_u64(value) - (pb_u64(value) < *last ? 0 : *last), id};
        *last = pb_u64(value);
        if (claim.period && !(event < events->count ? feed_sample(output, sample, format, claim)
                                                    : copy_record(output, sample, event)))
            return false;
    }
    return true;
}

static bool has_counts(const struct pb_format *format, struct pb_bytes sample)
{
    return format->sample_type & PERF_SAMPLE_READ && format->read_format & PERF_FORMAT_ID &&
           pb_read_size(format->read_format, sample.at + format->fixed_size,
                        sample.size - format->fixed_size) > 0;
}

static bool output_sample(struct pb_output *output, struct pb_bytes sample, int event)
{
    struct pb_recorded_event *sampled = &output->events->list[event];
    const struct pb_format *format = &sampled->format;
    if (sample.size < format->fixed_size)
        return copy_record(output, sample, event);
    if (has_counts(format, sample))
        return feed_each_count(output, sample, event);
    if (!format->fixed_offset[PB_PART_PERIOD])
        return feed_sample(output, sample, format, (struct claim){event, sampled->period, NULL});
    sampled->samples++;
    return sampled->is_left_out || copy_record(output, sample, event);
}

// The kernel's own LOST_SAMPLES, for what the hardware dropped, says when or in which thread.
static bool is_total_of_losses(const struct pb_format *format, struct pb_bytes record)
{
    const uint8_t *time = pb_find_part(format, record.at, record.size, PB_PART_TIME);
    const uint8_t *task = pb_find_part(format, record.at, record.size, PB_PART_TID);
    return format->read_format & PB_FORMAT_LOST && record.size >= PB_HEADER_SIZE + PB_WORD &&
           !(time && pb_u64(time)) && !(task && pb_u64(task));
}

bool pb_output_record(struct pb_output *output, struct pb_bytes record, int event, uint64_t time)
{
    uint32_t type = pb_u32(record.at);
    if (event == output->events->count)
        return copy_record(output, record, event);
    if (type == PERF_RECORD_SAMPLE) {
        output->first_time = output->first_time ? output->first_time : time;
        output->last_time = time > output->last_time ? time : output->last_time;
        return output_sample(output, record, event);
    }
    if (type != PERF_RECORD_LOST_SAMPLES)
        return copy_record(output, record, event);
    if (pb_misc_in_header(record.at) & MISC_FILTERED)
        return true;
    if (!is_total_of_losses(&output->events->list[event].format, record))
        return copy_record(output, record, event);
    output->lost_in_all += pb_u64(record.at + PB_HEADER_SIZE);
    return true;
}

void pb_output_clear(struct pb_output *output)
{
    pb_index_clear(&output->by_counter);
    free(output->last_counts.items);
}
