// The iterator that gives chosen fields of samples. Each name is resolved once for each stream, and
// numbers then go from the mapping to Lua's stack with no allocation.
#include "base/check.h"
#include "base/error.h"
#include "ring/cursor.h"

enum { PLAN_UPVALUE = 1, CURSOR_UPVALUE, AT_END_UPVALUE, PASS_ON_UPVALUE };
enum { FIRST_NAME = 4, MOST_FIELDS = 200, DECODER_SLOTS = 10 };

enum source {
    // These allocate nothing.
    ABSENT,
    PAYLOAD_U64,
    PAYLOAD_U32,
    PAYLOAD_S32,
    PAYLOAD_NUMBER,
    SAMPLE_NUMBER,
    RING_CPU,
    EXACT_IP,
    // These may.
    FIRST_ALLOCATING,
    SAMPLE_PART = FIRST_ALLOCATING,
    PAYLOAD_MEMBER,
    PAYLOAD,
    RAW,
    EVENT,
    KIND,
    CPUMODE,
};

struct step {
    enum source source;
    struct pb_selection member;
    const struct pb_sample_field *field;
};

struct recipe {
    bool allocates;
    bool reads_payload;
    struct step *steps;
};

struct plan {
    struct pb_cursor *cursor;
    int count;
    struct recipe recipes[]; // one for each stream, followed by all their steps
};

static enum source member_source(const struct pb_layout *layout, const struct pb_selection *member)
{
    const struct pb_node *node = member->node;
    bool may_be_cut_off = member->element_end > layout->least;
    bool is_integer = node->kind == PB_UNSIGNED || node->kind == PB_SIGNED;
    bool is_plain = is_integer && node->bit_size == 0 && !may_be_cut_off;
    if (is_plain && node->size == sizeof(uint64_t))
        return PAYLOAD_U64;
    if (is_plain && node->size == sizeof(uint32_t))
        return node->kind == PB_SIGNED ? PAYLOAD_S32 : PAYLOAD_U32;
    return node->kind <= PB_FLOAT && node->size <= sizeof(uint64_t) ? PAYLOAD_NUMBER
                                                                    : PAYLOAD_MEMBER;
}

static struct step resolve(const struct pb_stream *stream, const char *name)
{
    struct step step = {ABSENT, {NULL, 0, 0}, NULL};
    for (unsigned i = 0; i < stream->field_count; i++) {
        step.field = stream->fields[i];
        step.source = step.field->width ? SAMPLE_NUMBER : SAMPLE_PART;
        if (strcmp(step.field->name, name) == 0)
            return step;
    }
    static const struct pb_sample_field SOURCE_WORD = {"data_src.val", PB_PART_DATA_SRC, 0, 8,
                                                       NULL};
    if (pb_format_has(&stream->format, SOURCE_WORD.part) && strcmp(SOURCE_WORD.name, name) == 0)
        return (struct step){SAMPLE_NUMBER, {NULL, 0, 0}, &SOURCE_WORD};
    bool has_payload = stream->bare || pb_format_has(&stream->format, PB_PART_RAW);
    bool has_data = has_payload && stream->layout;
    const struct {
        const char *name;
        enum source source;
        bool is_present;
    } others[] = {
        {"kind", KIND, true},
        {"event", EVENT, true},
        {"cpu", RING_CPU, !stream->bare},
        {"cpumode", CPUMODE, !stream->bare},
        {"exact_ip", EXACT_IP, !stream->bare},
        {"raw", RAW, has_payload},
        {"data", PAYLOAD, has_data},
    };
    step.source = ABSENT;
    for (size_t i = 0; i < sizeof others / sizeof others[0]; i++)
        if (others[i].is_present && strcmp(others[i].name, name) == 0)
            step.source = others[i].source;
    if (has_data && strncmp(name, "data.", 5) == 0 &&
        pb_layout_select(stream->layout, name + 5, &step.member))
        step.source = member_source(stream->layout, &step.member);
    return step;
}

static bool needs_layout(enum source source)
{
    return (source >= PAYLOAD_U64 && source <= PAYLOAD_NUMBER) || source == PAYLOAD_MEMBER ||
           source == PAYLOAD;
}

struct sample {
    const struct pb_record *record;
    struct pb_offsets offsets;
    struct pb_payload payload;
};

static void push_unusual(lua_State *L, const struct step *step, const struct sample *sample)
{
    const struct pb_record *record = sample->record;
    struct pb_payload payload = sample->payload;
    switch (step->source) {
    case PAYLOAD_NUMBER:
    case PAYLOAD_MEMBER:
        pb_selection_push(L, &step->member, payload.bytes, payload.size);
        break;
    case PAYLOAD:
        pb_layout_push(L, record->stream->layout, payload.bytes, payload.size);
        break;
    case RAW:
        payload = pb_payload_of(record, &sample->offsets);
        lua_pushlstring(L, (const char *)payload.bytes, payload.size);
        break;
    case EVENT:
        lua_pushstring(L, record->stream->name);
        break;
    case KIND:
        lua_pushliteral(L, "sample");
        break;
    case CPUMODE:
        lua_pushstring(L, pb_cpumode(record));
        break;
    case EXACT_IP:
        lua_pushboolean(L, pb_record_misc(record) & PERF_RECORD_MISC_EXACT_IP);
        break;
    default: // nil would end the loop
        lua_pushboolean(L, false);
    }
}

PB_ALWAYS_INLINE void push_step(lua_State *L, const struct step *step, const struct sample *sample)
{
    const struct pb_record *record = sample->record;
    if (step->source == PAYLOAD_U64) {
        lua_pushinteger(L, (lua_Integer)pb_u64(sample->payload.bytes + step->member.offset));
    } else if (step->source == PAYLOAD_U32) {
        lua_pushinteger(L, pb_u32(sample->payload.bytes + step->member.offset));
    } else if (step->source == PAYLOAD_S32) {
        lua_pushinteger(L, (int32_t)pb_u32(sample->payload.bytes + step->member.offset));
    } else if (step->source == SAMPLE_NUMBER || step->source == SAMPLE_PART) {
        pb_push_located_field(L, step->field, record, &sample->offsets);
    } else if (step->source == RING_CPU && record->cpu >= 0) {
        lua_pushinteger(L, record->cpu);
    } else {
        push_unusual(L, step, sample);
    }
}

// Gives false for what a sample is too short to hold.
static void push_damaged(lua_State *L, const struct plan *plan, const struct step *steps,
                         const struct sample *sample, bool is_located)
{
    plan->cursor->news |= PB_NEWS_UNDECODED;
    for (int i = 0; i < plan->count; i++) {
        if (is_located && !needs_layout(steps[i].source))
            push_step(L, &steps[i], sample);
        else
            lua_pushboolean(L, false);
    }
}

PB_ALWAYS_INLINE void push_fields(lua_State *L, const struct plan *plan,
                                  const struct pb_place *place)
{
    const struct recipe *recipe = &plan->recipes[place->stream];
    const struct pb_record *record = &place->record;
    const struct pb_stream *stream = record->stream;
    struct sample sample;
    sample.record = record;
    sample.payload = (struct pb_payload){record->bytes, 0};
    bool is_located = pb_locate_sample(record, &sample.offsets);
    if (is_located && recipe->reads_payload)
        sample.payload = pb_payload_of(record, &sample.offsets);
    if (!is_located || (recipe->reads_payload && sample.payload.size < stream->layout->least)) {
        push_damaged(L, plan, recipe->steps, &sample, is_located);
        return;
    }
    if (recipe->reads_payload && sample.payload.size < stream->shows_padding_below)
        plan->cursor->news |= PB_NEWS_PADDED;
    for (int i = 0; i < plan->count; i++)
        push_step(L, &recipe->steps[i], &sample);
}

static void push_copied_fields(lua_State *L, struct pb_cursor *cursor, const struct pb_place *place,
                               const void *plan)
{
    (void)cursor;
    push_fields(L, plan, place);
}

static int next_fields(lua_State *L);

static int after_passing_on(lua_State *L, int status, lua_KContext context)
{
    (void)status, (void)context;
    bool stop = lua_toboolean(L, -1);
    lua_settop(L, 0);
    return stop ? 0 : next_fields(L);
}

static int after_end(lua_State *L, int status, lua_KContext context)
{
    (void)status, (void)context;
    return pb_has_pass_begun(L) ? next_fields(L) : 0;
}

// Gives a record that is no sample to its callback, if it has one. True means stop.
static bool pass_on(lua_State *L, struct pb_cursor *cursor, struct pb_place *place)
{
    if (!(cursor->handled >> place->record.type & 1) || pb_is_old_news(place)) {
        pb_skip(cursor, place);
        return false;
    }
    if (!pb_push_and_take(L, cursor, place, pb_push_table, NULL))
        return false;
    lua_pushvalue(L, lua_upvalueindex(PASS_ON_UPVALUE));
    lua_insert(L, -2);
    lua_callk(L, 1, 1, 0, after_passing_on);
    bool stop = lua_toboolean(L, -1);
    lua_settop(L, 0);
    return stop;
}

static int next_fields(lua_State *L)
{
    const struct plan *plan = lua_touserdata(L, lua_upvalueindex(PLAN_UPVALUE));
    struct pb_cursor *cursor = plan->cursor;
    struct pb_place place;
    if (plan->count > LUA_MINSTACK - DECODER_SLOTS)
        luaL_checkstack(L, plan->count + DECODER_SLOTS, "fields");
    for (;;) {
        if (!cursor->handle.open)
            pb_check_still_open(L, cursor);
        if (!pb_peek(L, cursor, &place)) {
            lua_pushvalue(L, lua_upvalueindex(AT_END_UPVALUE));
            lua_callk(L, 0, 1, 0, after_end);
            if (!pb_has_pass_begun(L))
                return 0;
        } else if (place.record.type != PERF_RECORD_SAMPLE) {
            if (pass_on(L, cursor, &place))
                return 0;
        } else if (!plan->recipes[place.stream].allocates) {
            push_fields(L, plan, &place);
            pb_take(cursor, &place);
            return plan->count;
        } else if (pb_push_and_take(L, cursor, &place, push_copied_fields, plan)) {
            return plan->count;
        }
    }
}

// Resolves the name at `index` for every stream. Gives false if none has it.
static bool plan_field(lua_State *L, struct plan *plan, int index)
{
    const char *name = pb_check_cstring(L, index, "field");
    bool is_known = false;
    for (int stream = 0; stream < plan->cursor->stream_count; stream++) {
        struct recipe *recipe = &plan->recipes[stream];
        struct step step = resolve(plan->cursor->streams[stream], name);
        recipe->steps[index - FIRST_NAME] = step;
        recipe->allocates = recipe->allocates || step.source >= FIRST_ALLOCATING;
        recipe->reads_payload = recipe->reads_payload || needs_layout(step.source);
        is_known = is_known || step.source != ABSENT;
    }
    return is_known;
}

// cursor:fields(at_end, pass_on, name, ...): an iterator, or nil and a name that no stream has.
int pb_cursor_fields(lua_State *L)
{
    struct pb_cursor *cursor = pb_check_cursor(L, 1);
    int count = lua_gettop(L) - FIRST_NAME + 1;
    if (count < 1 || count > MOST_FIELDS)
        pb_raise(L, "fields takes from 1 to %d names, such as fields('pid', 'addr')", MOST_FIELDS);
    size_t streams = (size_t)cursor->stream_count;
    size_t recipe_size = sizeof(struct recipe) + (size_t)count * sizeof(struct step);
    struct plan *plan = lua_newuserdatauv(L, sizeof *plan + streams * recipe_size, 0);
    plan->cursor = cursor;
    plan->count = count;
    struct step *steps = (struct step *)&plan->recipes[streams];
    for (size_t stream = 0; stream < streams; stream++)
        plan->recipes[stream] = (struct recipe){.steps = steps + stream * (size_t)count};
    for (int index = FIRST_NAME; index < FIRST_NAME + count; index++) {
        if (!plan_field(L, plan, index)) {
            lua_pushnil(L);
            lua_pushvalue(L, index);
            return 2;
        }
    }
    for (int index = 1; index < FIRST_NAME; index++)
        lua_pushvalue(L, index);
    lua_pushcclosure(L, next_fields, 4);
    return 1;
}
