/* What the passes in this folder make the generated C call. librt checks its layouts' version on import. */
#include "vecs/librt_vecs_api.h"

#define NOINLINE __attribute__((noinline, unused))
#define COLD __attribute__((cold)) NOINLINE
#define ALWAYS_INLINE __attribute__((always_inline)) inline

__attribute__((cold)) void add_traceback(int number);

static COLD void raise_index_error(int number) {
    PyErr_SetNone(PyExc_IndexError);
    add_traceback(number);
}

#define in_range(index, length) ((uint64_t)(index) < (uint64_t)(length))

/* On Linux int64_t is `long`, and C lets no `long long` overlap with that. Nothing here reads items otherwise. */
#define load_item(address) (*(long long *)(address))
#define store_item(address, value) (*(long long *)(address) = (value))

static COLD void release_buffer(char *items, size_t offset) {
    if (items) Py_DECREF((PyObject *)(items - offset));
}

#define release_rarely(vec) \
    release_buffer((char *)(vec).items, _Generic((vec), \
        VecNested: offsetof(VecNestedBufObject, items), \
        VecT: offsetof(VecTBufObject, items), \
        default: offsetof(VecI64BufObject, items)))

static ALWAYS_INLINE PyObject *borrow_list_item(PyObject *list, int64_t index) {
    if (unlikely(!in_range(index, PyList_GET_SIZE(list)))) return CPyList_GetItemInt64Borrow(list, index);
    PyObject *item = ((PyListObject *)list)->ob_item[index];
    if (!item) __builtin_unreachable();
    return item;
}

/* Each does the usual case and leaves the others, errors included, to librt. Capacities are the same as its own,
   since they decide when two vecs stop sharing a buffer. mypyc writes every item of what it allocates. */
#define INLINE_VEC(Vec, Item, BUFFER) \
    static NOINLINE Vec Vec##_reserve(Py_ssize_t length, Py_ssize_t capacity) { \
        void *buffer = in_range(capacity, 1 << 28) ? PyObject_Malloc(sizeof(PyVarObject) + 8 * capacity) : NULL; \
        if (unlikely(!buffer)) return Vec##Api.alloc(length, capacity); \
        return (Vec){length, (void *)(PyObject_InitVar(buffer, Vec##Api.buf_type, capacity) + 1)}; \
    } \
    static ALWAYS_INLINE Vec Vec##_alloc(Py_ssize_t length, Py_ssize_t capacity) { \
        if (length == 0 && capacity == 0) return (Vec){0, NULL}; \
        return in_range(length, capacity + 1) ? Vec##_reserve(length, capacity) : Vec##Api.alloc(length, capacity); \
    } \
    static NOINLINE Vec Vec##_grow(Vec vec, Item item) { \
        Vec grown = Vec##_reserve(vec.len + 1, 2 * vec.len + 1); \
        if (likely(grown.len > 0)) { \
            if (vec.len) memcpy(grown.items, vec.items, 8 * vec.len); \
            ((Item *)grown.items)[vec.len] = item; \
        } \
        if (vec.items) Py_DECREF(BUFFER(vec)); \
        return grown; \
    } \
    static ALWAYS_INLINE Vec Vec##_append(Vec vec, Item item) { \
        if (unlikely(!vec.items || vec.len >= VEC_BUF_SIZE(BUFFER(vec)))) return Vec##_grow(vec, item); \
        ((Item *)vec.items)[vec.len++] = item; \
        if (vec.len <= 0) __builtin_unreachable(); \
        return vec; \
    } \
    static ALWAYS_INLINE Vec##PopResult Vec##_pop(Vec vec, Py_ssize_t index) { \
        if (unlikely(index != -1 || vec.len <= 0)) return Vec##Api.pop(vec, index); \
        vec.len--; \
        return (Vec##PopResult){vec, ((Item *)vec.items)[vec.len]}; \
    } \
    static NOINLINE Vec Vec##_slice(Vec vec, int64_t start, int64_t end) { \
        if (end > vec.len) end = vec.len; \
        if (start < 0 || start >= end) return Vec##Api.slice(vec, start, end); \
        Vec slice = Vec##_reserve(end - start, end - start); \
        if (likely(slice.len > 0)) memcpy(slice.items, vec.items + start, 8 * slice.len); \
        return slice; \
    } \
    static NOINLINE Vec Vec##_extend_vec(Vec vec, Vec more) { \
        if (!vec.items || !more.len || vec.items == more.items || vec.len + more.len > VEC_BUF_SIZE(BUFFER(vec))) \
            return Vec##Api.extend_vec(vec, more); \
        memcpy(vec.items + vec.len, more.items, 8 * more.len); \
        vec.len += more.len; \
        return vec; \
    } \
    _Static_assert(offsetof(Vec##BufObject, items) == sizeof(PyVarObject) && sizeof(Item) == 8, "librt's layout");

INLINE_VEC(VecI64, long long, VEC_I64_BUF)
INLINE_VEC(VecU64, long long, VEC_U64_BUF)
INLINE_VEC(VecFloat, double, VEC_FLOAT_BUF)
