// Finds members of a layout by name and by path.
#include <stdlib.h>
#include <string.h>

#include "types/types.h"

const struct pb_node *pb_find_member(const struct pb_node *parent, const char *name, size_t length,
                                     uint32_t *offset)
{
    const struct pb_node *end = parent + parent->span;
    for (const struct pb_node *member = parent + 1; member < end; member += member->span) {
        const struct pb_node *found = NULL;
        if (!member->name)
            found = pb_find_member(member, name, length, offset);
        else if (strlen(member->name) == length && memcmp(member->name, name, length) == 0)
            found = member;
        if (found) {
            *offset += member->offset;
            return found;
        }
    }
    return NULL;
}

static const struct pb_node *find_element(const struct pb_node *array, const char *digits,
                                          size_t length, uint32_t *offset)
{
    if (strspn(digits, "0123456789") != length)
        return NULL;
    unsigned long position = strtoul(digits, NULL, 10);
    if (position < 1 || position > array->count)
        return NULL;
    *offset += (uint32_t)(position - 1) * array[1].size;
    return array + 1;
}

bool pb_layout_select(const struct pb_layout *layout, const char *path, struct pb_selection *found)
{
    const struct pb_node *node = layout->nodes;
    uint32_t offset = 0, element_end = 0;
    while (node && *path) {
        size_t length = strcspn(path, ".");
        if (node->kind == PB_ARRAY) {
            node = find_element(node, path, length, &offset);
            element_end = node && !element_end ? offset + node->size : element_end;
        } else {
            node = pb_has_members(node) ? pb_find_member(node, path, length, &offset) : NULL;
        }
        path += length + (path[length] == '.' && path[length + 1]);
    }
    *found = (struct pb_selection){node, offset, element_end};
    return node != NULL;
}
