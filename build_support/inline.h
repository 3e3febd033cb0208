/* What the passes in this folder make the generated C call. librt checks its layouts' version on import. */
#include "vecs/librt_vecs_api.h"

#define COLD __attribute__((cold, noinline, unused))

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

static inline PyObject *borrow_list_item(PyObject *list, int64_t index) {
    if (unlikely(!in_range(index, PyList_GET_SIZE(list)))) return CPyList_GetItemInt64Borrow(list, index);
    PyObject *item = ((PyListObject *)list)->ob_item[index];
    if (!item) __builtin_unreachable();
    return item;
}

/* Each does the usual case and leaves the others, errors included, to librt. */
#define INLINE_VEC(Vec, Item, BUFFER) \
    static inline Vec Vec##_alloc(Py_ssize_t length, Py_ssize_t capacity) { \
        return length == 0 && capacity == 0 ? (Vec){0, NULL} : Vec##Api.alloc(length, capacity); \
    } \
    static __attribute__((noinline, unused)) Vec Vec##_grow(Vec vec, Item item) { \
        return Vec##Api.append(vec, item); \
    } \
    static inline Vec Vec##_append(Vec vec, Item item) { \
        if (unlikely(!vec.items || vec.len >= VEC_BUF_SIZE(BUFFER(vec)))) return Vec##_grow(vec, item); \
        ((Item *)vec.items)[vec.len++] = item; \
        if (vec.len <= 0) __builtin_unreachable(); \
        return vec; \
    } \
    static inline Vec##PopResult Vec##_pop(Vec vec, Py_ssize_t index) { \
        if (unlikely(index != -1 || vec.len <= 0)) return Vec##Api.pop(vec, index); \
        vec.len--; \
        return (Vec##PopResult){vec, ((Item *)vec.items)[vec.len]}; \
    } \
    static inline Vec Vec##_slice(Vec vec, int64_t start, int64_t end) { return Vec##Api.slice(vec, start, end); } \
    static inline Vec Vec##_extend_vec(Vec vec, Vec more) { return Vec##Api.extend_vec(vec, more); }

INLINE_VEC(VecI64, long long, VEC_I64_BUF)
INLINE_VEC(VecU64, long long, VEC_U64_BUF)
INLINE_VEC(VecFloat, double, VEC_FLOAT_BUF)
