// Rust's v0 names (`_R...`), by "v0 Symbol Format" in the rustc book. Each function below reads the
// rule of that grammar that it is named after, and prints it as it goes.
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/check.h"
#include "sym/punycode.h"
#include "sym/sym.h"

// Back references let a short name stand for an endless one, so the work is bounded too.
enum { DEEPEST = 300, LONGEST_TEXT = 1 << 16, MOST_BYTES_READ = 1 << 19, MOST_LIFETIMES = 1 << 10 };

struct parser {
    lua_State *L;
    luaL_Buffer text;
    const char *first, *next, *end; // back references count from `first`
    size_t bytes_read;
    int depth;
    uint64_t lifetimes; // how many the enclosing binders have bound
    bool is_bare;       // leaves out generic arguments
    bool is_muted;
    bool in_type; // where generic arguments need no `::`
    bool has_failed;
};

struct identifier {
    const char *bytes;
    size_t size;
    bool is_punycode;
};

typedef void rule(struct parser *p);
static rule path, type, constant;

static const char *const BASIC_TYPES[UINT8_MAX + 1] = {
    ['a'] = "i8",   ['b'] = "bool",  ['c'] = "char",  ['d'] = "f64", ['e'] = "str", ['f'] = "f32",
    ['h'] = "u8",   ['i'] = "isize", ['j'] = "usize", ['l'] = "i32", ['m'] = "u32", ['n'] = "i128",
    ['o'] = "u128", ['p'] = "_",     ['s'] = "i16",   ['t'] = "u16", ['u'] = "()",  ['v'] = "...",
    ['x'] = "i64",  ['y'] = "u64",   ['z'] = "!",
};

static bool require(struct parser *p, bool condition)
{
    p->has_failed |= !condition;
    return !p->has_failed;
}

// After a failure the input reads as ended, so every rule soon returns.
static char peek(const struct parser *p)
{
    return p->has_failed ? '\0' : *p->next;
}

static char take(struct parser *p)
{
    return require(p, p->next < p->end && ++p->bytes_read < MOST_BYTES_READ) ? *p->next++ : '\0';
}

static bool accept(struct parser *p, char tag)
{
    return peek(p) == tag && take(p);
}

static bool is_printing(const struct parser *p)
{
    return !p->is_muted && !p->has_failed;
}

static void print_bytes(struct parser *p, const char *bytes, size_t size)
{
    if (is_printing(p) && require(p, luaL_bufflen(&p->text) + size <= LONGEST_TEXT))
        luaL_addlstring(&p->text, bytes, size);
}

static void print(struct parser *p, const char *text)
{
    print_bytes(p, text, strlen(text));
}

static void print_number(struct parser *p, uint64_t number)
{
    char digits[24];
    (void)snprintf(digits, sizeof digits, "%" PRIu64, number);
    print(p, digits);
}

static void print_character(struct parser *p, uint32_t code)
{
    if (is_printing(p) && require(p, luaL_bufflen(&p->text) + sizeof code <= LONGEST_TEXT)) {
        lua_pushfstring(p->L, "%U", (long)code);
        luaL_addvalue(&p->text);
    }
}

static void muted(struct parser *p, rule *read)
{
    bool was_muted = p->is_muted;
    p->is_muted = true;
    read(p);
    p->is_muted = was_muted;
}

// Every cycle in the grammar passes through here.
static void nested(struct parser *p, rule *read)
{
    if (require(p, ++p->depth <= DEEPEST))
        read(p);
    p->depth--;
}

// Items up to an `E`. Gives how many there were.
static size_t list(struct parser *p, rule *item, const char *separator)
{
    size_t count = 0;
    for (; !p->has_failed && !accept(p, 'E'); count++) {
        print(p, count > 0 ? separator : "");
        nested(p, item);
    }
    return count;
}

static void tuple(struct parser *p, rule *item)
{
    print(p, "(");
    print(p, list(p, item, ", ") == 1 ? ",)" : ")");
}

// Gives -1 unless `c` is a digit of the base.
static int digit_of(char c, int base)
{
    static const char DIGITS[] = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";
    const char *found = memchr(DIGITS, c, (size_t)base);
    return found ? (int)(found - DIGITS) : -1;
}

static uint64_t digits(struct parser *p, int base)
{
    uint64_t value = 0;
    for (int digit; (digit = digit_of(peek(p), base)) >= 0; take(p))
        require(p, !__builtin_mul_overflow(value, base, &value) &&
                       !__builtin_add_overflow(value, digit, &value));
    return value;
}

static uint64_t base62_number(struct parser *p)
{
    if (accept(p, '_'))
        return 0;
    uint64_t value = digits(p, 62) + 1;
    require(p, value > 0 && accept(p, '_'));
    return value;
}

// A disambiguator or a binder, which counts from 1 and is 0 when absent.
static uint64_t optional_number(struct parser *p, char tag)
{
    return accept(p, tag) ? base62_number(p) + 1 : 0;
}

static struct identifier undisambiguated_identifier(struct parser *p)
{
    struct identifier name = {.is_punycode = accept(p, 'u')};
    require(p, digit_of(peek(p), 10) >= 0);
    uint64_t size = accept(p, '0') ? 0 : digits(p, 10);
    accept(p, '_');
    name.bytes = p->next;
    name.size = require(p, size <= (uint64_t)(p->end - p->next)) ? size : 0;
    p->next += name.size;
    return name;
}

static void print_identifier(struct parser *p, struct identifier name)
{
    if (!name.is_punycode) {
        print_bytes(p, name.bytes, name.size);
    } else if (is_printing(p)) {
        struct pb_unicode decoded;
        require(p, pb_decode_punycode(name.bytes, name.size, &decoded));
        for (size_t i = 0; i < decoded.count; i++)
            print_character(p, decoded.codes[i]);
    }
}

// Reads the earlier part that a `B` refers to.
static void backref(struct parser *p, rule *read)
{
    uint64_t own_offset = (uint64_t)(p->next - p->first) - 1;
    uint64_t offset = base62_number(p);
    if (require(p, offset < own_offset) && !p->is_muted) {
        const char *resume = p->next;
        p->next = p->first + offset;
        nested(p, read);
        p->next = resume;
    }
}

static void print_lifetime(struct parser *p, uint64_t index)
{
    if (!is_printing(p) || !require(p, index <= p->lifetimes))
        return;
    uint64_t level = p->lifetimes - index;
    if (index > 0 && level < 26) {
        print_bytes(p, (char[]){'\'', (char)('a' + level)}, 2);
    } else {
        print(p, "'_");
        if (index > 0)
            print_number(p, level);
    }
}

// Reads an optional binder, then the rule within its scope.
static void binder(struct parser *p, rule *scope)
{
    uint64_t outer = p->lifetimes, count = optional_number(p, 'G');
    if (count > 0 && require(p, count <= MOST_LIFETIMES)) {
        for (uint64_t i = 0; i < count && is_printing(p); i++) {
            print(p, i == 0 ? "for<" : ", ");
            p->lifetimes++;
            print_lifetime(p, 1);
        }
        print(p, "> ");
    }
    scope(p);
    p->lifetimes = outer;
}

static void generic_arg(struct parser *p)
{
    if (accept(p, 'L'))
        print_lifetime(p, base62_number(p));
    else
        nested(p, accept(p, 'K') ? constant : type);
}

static void generic_args(struct parser *p)
{
    print(p, p->in_type ? "<" : "::<");
    list(p, generic_arg, ", ");
    print(p, ">");
}

static void unless_bare(struct parser *p, rule *read)
{
    if (p->is_bare)
        muted(p, read);
    else
        read(p);
}

static void path_as(struct parser *p, bool in_type)
{
    bool was_in_type = p->in_type;
    p->in_type = in_type;
    nested(p, path);
    p->in_type = was_in_type;
}

static void nested_path(struct parser *p)
{
    char space = take(p);
    require(p, digit_of(space, 62) >= 10);
    nested(p, path);
    uint64_t disambiguator = optional_number(p, 's');
    struct identifier name = undisambiguated_identifier(p);
    if (space >= 'a') {
        print(p, name.size > 0 ? "::" : "");
        print_identifier(p, name);
        return;
    }
    print(p, "::{");
    print(p, space == 'C' ? "closure" : space == 'S' ? "shim" : (char[]){space, '\0'});
    print(p, name.size > 0 ? ":" : "");
    print_identifier(p, name);
    print(p, "#");
    print_number(p, disambiguator);
    print(p, "}");
}

static void impl_path(struct parser *p)
{
    optional_number(p, 's');
    nested(p, path);
}

static void type_as_trait(struct parser *p)
{
    print(p, "<");
    nested(p, type);
    print(p, " as ");
    path_as(p, true);
    print(p, ">");
}

static void path(struct parser *p)
{
    switch (take(p)) {
    case 'C':
        optional_number(p, 's');
        print_identifier(p, undisambiguated_identifier(p));
        break;
    case 'M':
        muted(p, impl_path);
        print(p, p->is_bare ? "" : "<");
        nested(p, type);
        print(p, p->is_bare ? "" : ">");
        break;
    case 'X':
        muted(p, impl_path);
        type_as_trait(p);
        break;
    case 'Y':
        type_as_trait(p);
        break;
    case 'N':
        nested_path(p);
        break;
    case 'I':
        nested(p, path);
        unless_bare(p, generic_args);
        break;
    case 'B':
        backref(p, path);
        break;
    default:
        p->has_failed = true;
    }
}

static void abi(struct parser *p)
{
    struct identifier name = {.bytes = "C", .size = 1};
    if (!accept(p, 'C'))
        name = undisambiguated_identifier(p);
    print(p, "extern \"");
    for (size_t i = 0; i < name.size && is_printing(p); i++)
        print_bytes(p, name.bytes[i] == '_' ? "-" : name.bytes + i, 1);
    print(p, "\" ");
}

static void fn_sig(struct parser *p)
{
    print(p, accept(p, 'U') ? "unsafe " : "");
    if (accept(p, 'K'))
        abi(p);
    print(p, "fn(");
    list(p, type, ", ");
    print(p, ")");
    if (!accept(p, 'u')) {
        print(p, " -> ");
        nested(p, type);
    }
}

// Takes back the `>` that ends a trait's generic arguments, since its bindings join them.
static bool reopen_arguments(struct parser *p)
{
    size_t size = luaL_bufflen(&p->text);
    bool has_arguments = is_printing(p) && size > 0 && luaL_buffaddr(&p->text)[size - 1] == '>';
    luaL_buffsub(&p->text, has_arguments);
    return has_arguments;
}

static void dyn_trait_assoc_bindings(struct parser *p)
{
    while (accept(p, 'p')) {
        print(p, reopen_arguments(p) ? ", " : "<");
        print_identifier(p, undisambiguated_identifier(p));
        print(p, " = ");
        generic_arg(p);
        print(p, ">");
    }
}

static void dyn_trait(struct parser *p)
{
    path_as(p, true);
    unless_bare(p, dyn_trait_assoc_bindings);
}

static void dyn_bounds(struct parser *p)
{
    list(p, dyn_trait, " + ");
}

static void dyn_trait_type(struct parser *p)
{
    print(p, "dyn ");
    binder(p, dyn_bounds);
    require(p, accept(p, 'L'));
    uint64_t lifetime = base62_number(p);
    if (lifetime > 0) {
        print(p, " + ");
        print_lifetime(p, lifetime);
    }
}

static void ref_type(struct parser *p, bool is_mutable)
{
    print(p, "&");
    uint64_t lifetime = accept(p, 'L') ? base62_number(p) : 0;
    if (lifetime > 0) {
        print_lifetime(p, lifetime);
        print(p, " ");
    }
    print(p, is_mutable ? "mut " : "");
    nested(p, type);
}

static void pattern_kind(struct parser *p)
{
    if (accept(p, 'R')) {
        nested(p, constant);
        print(p, "..=");
        nested(p, constant);
    } else if (accept(p, 'O')) {
        list(p, pattern_kind, " | ");
    } else if (require(p, accept(p, 'u'))) {
        print(p, "!null");
    }
}

static void type(struct parser *p)
{
    if (strchr("CMXYNI", peek(p))) {
        path_as(p, true);
        return;
    }
    char tag = take(p);
    switch (tag) {
    case 'A':
    case 'S':
        print(p, "[");
        nested(p, type);
        if (tag == 'A') {
            print(p, "; ");
            nested(p, constant);
        }
        print(p, "]");
        break;
    case 'T':
        tuple(p, type);
        break;
    case 'R':
    case 'Q':
        ref_type(p, tag == 'Q');
        break;
    case 'P':
    case 'O':
        print(p, tag == 'P' ? "*const " : "*mut ");
        nested(p, type);
        break;
    case 'F':
        binder(p, fn_sig);
        break;
    case 'D':
        dyn_trait_type(p);
        break;
    case 'W':
        nested(p, type);
        print(p, " is ");
        pattern_kind(p);
        break;
    case 'B':
        backref(p, type);
        break;
    default:
        if (require(p, BASIC_TYPES[(uint8_t)tag]))
            print(p, BASIC_TYPES[(uint8_t)tag]);
    }
}

static uint64_t const_data(struct parser *p)
{
    uint64_t value = digits(p, 16);
    require(p, accept(p, '_'));
    return value;
}

// One that needs more than 64 bits stays in hexadecimal.
static void integer_constant(struct parser *p)
{
    print(p, accept(p, 'n') ? "-" : "");
    const char *first = p->next;
    while (digit_of(peek(p), 16) >= 0)
        take(p);
    size_t count = (size_t)(p->next - first);
    if (count > 16) {
        print(p, "0x");
        print_bytes(p, first, count);
        require(p, accept(p, '_'));
    } else {
        p->next = first;
        print_number(p, const_data(p));
    }
}

// Prints an ASCII character as Rust would between those quotes.
static void print_escaped(struct parser *p, char c, char quote)
{
    static const char ESCAPED[] = "\t\r\n\\", LETTERS[] = "trn\\0";
    const char *found = strchr(ESCAPED, c);
    char text[16] = {c};
    if (found || c == quote)
        (void)snprintf(text, sizeof text, "\\%c", found ? LETTERS[found - ESCAPED] : c);
    else if (c < ' ' || c == 0x7f)
        (void)snprintf(text, sizeof text, "\\u{%x}", (unsigned)c);
    print(p, text);
}

static void char_constant(struct parser *p)
{
    uint64_t code = const_data(p);
    print(p, "'");
    if (code < 0x80)
        print_escaped(p, (char)code, '\'');
    else if (require(p, pb_is_unicode(code)))
        print_character(p, (uint32_t)code);
    print(p, "'");
}

// Its UTF-8, with two digits for each byte.
static void str_constant(struct parser *p)
{
    print(p, "\"");
    while (!p->has_failed && !accept(p, '_')) {
        int high = digit_of(take(p), 16), low = digit_of(take(p), 16);
        char byte = (char)(high * 16 + low);
        if (require(p, high >= 0 && low >= 0) && high < 8)
            print_escaped(p, byte, '"');
        else
            print_bytes(p, &byte, 1);
    }
    print(p, "\"");
}

static void field_constant(struct parser *p)
{
    optional_number(p, 's');
    print_identifier(p, undisambiguated_identifier(p));
    print(p, ": ");
    nested(p, constant);
}

// A struct, or a variant of an enum.
static void variant_constant(struct parser *p)
{
    path_as(p, false);
    char shape = take(p);
    if (shape != 'U' && require(p, shape == 'T' || shape == 'S')) {
        print(p, shape == 'T' ? "(" : " { ");
        list(p, shape == 'T' ? constant : field_constant, ", ");
        print(p, shape == 'T' ? ")" : " }");
    }
}

// The book has only placeholders and scalars. rustc writes the others for `adt_const_params`.
static void constant(struct parser *p)
{
    char tag = take(p);
    switch (tag) {
    case 'p':
        print(p, "_");
        break;
    case 'b':
        print(p, const_data(p) ? "true" : "false");
        break;
    case 'c':
        char_constant(p);
        break;
    case 'e':
        str_constant(p);
        break;
    case 'R':
    case 'Q':
        print(p, tag == 'Q' ? "&mut " : peek(p) == 'e' ? "" : "&");
        nested(p, constant);
        break;
    case 'A':
        print(p, "[");
        list(p, constant, ", ");
        print(p, "]");
        break;
    case 'T':
        tuple(p, constant);
        break;
    case 'V':
        variant_constant(p);
        break;
    case 'B':
        backref(p, constant);
        break;
    default:
        if (require(p, strchr("ahijlmnostxy", tag)))
            integer_constant(p);
    }
}

int pb_demangle_rust(lua_State *L)
{
    const char *name = pb_check_cstring(L, 1, "name");
    if (strncmp(name, "_R", 2) != 0)
        return 0;
    struct parser p = {.L = L, .first = name + 2, .next = name + 2, .end = name + strlen(name)};
    p.is_bare = lua_toboolean(L, 2);
    luaL_buffinit(L, &p.text);
    path(&p);
    if (!strchr(".$", peek(&p)))
        muted(&p, path); // the crate that instantiated it
    if (!require(&p, strchr(".$", peek(&p)) && luaL_bufflen(&p.text) > 0))
        return 0;
    luaL_pushresult(&p.text);
    lua_pushstring(L, p.next);
    return 2;
}
