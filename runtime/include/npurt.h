/* The C API of npurt (C99). A program written against one release works with every later one.
 *
 * Errors     A function that can fail returns a status: NULL for success, else an object that the caller
 *            frees. A failed call leaves its handles usable and its out-parameters untouched.
 * Pointers   None may be NULL unless its comment says so. The *_free functions accept NULL.
 * Lifetimes  Handles are freed in any order: a session keeps its model alive. The library keeps no pointer
 *            that it is given, except callbacks with their contexts, a model's bytes, and a tensor's `data`
 *            in npurt_session_set_input and _set_output.
 * Threads    Any number may share a model. A session, or an options object that is being changed, belongs
 *            to one thread at a time, except where a function says otherwise. A call on a session that is
 *            in another call gives NPURT_INVALID_ARGUMENT.
 * Callbacks  They return to their caller: they neither throw nor jump out.
 * Structs    They only grow at the end. Start each from its *_INIT macro, which sets `struct_size`.
 */
#ifndef NPURT_H_
#define NPURT_H_

#include <stddef.h>
#include <stdint.h>

#if defined(__GNUC__)
#define NPURT_API __attribute__((visibility("default")))
#else
#define NPURT_API
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* The library's release, as "major.minor.patch". */
NPURT_API const char* npurt_version(void);

/* ---- Status ---- */

/* Later releases may add codes. */
enum {
  NPURT_OK = 0,
  NPURT_INVALID_ARGUMENT = 1, /* The caller's shapes, types, buffers or options. */
  NPURT_INVALID_MODEL = 2,    /* A damaged or self-contradictory model. */
  NPURT_UNSUPPORTED = 3,      /* A valid request that this release cannot serve. */
  NPURT_IO_ERROR = 4,
  NPURT_OUT_OF_MEMORY = 5,
  NPURT_INTERNAL_ERROR = 6,
  NPURT_CANCELLED = 7,
  NPURT_DEADLINE_EXCEEDED = 8
};

typedef struct npurt_status npurt_status;

/* For a custom op to return. It copies the message, and gives NULL only for NPURT_OK. */
NPURT_API npurt_status* npurt_status_create(int32_t code, const char* message);
/* NPURT_OK for NULL. */
NPURT_API int32_t npurt_status_code(const npurt_status* status);
/* For people: the wording may change. Valid until the status is freed; "" for NULL. */
NPURT_API const char* npurt_status_message(const npurt_status* status);
NPURT_API void npurt_status_free(npurt_status* status);

/* ---- Tensors ---- */

/* Element types, under ONNX's numbers. Those narrower than a byte are packed, low bits first. */
enum {
  NPURT_FLOAT32 = 1,
  NPURT_UINT8 = 2,
  NPURT_INT8 = 3,
  NPURT_UINT16 = 4,
  NPURT_INT16 = 5,
  NPURT_INT32 = 6,
  NPURT_INT64 = 7,
  NPURT_BOOL = 9, /* One byte, 0 or 1. */
  NPURT_FLOAT16 = 10,
  NPURT_FLOAT64 = 11,
  NPURT_UINT32 = 12,
  NPURT_UINT64 = 13,
  NPURT_BFLOAT16 = 16,
  NPURT_FLOAT8_E4M3FN = 17,
  NPURT_FLOAT8_E4M3FNUZ = 18,
  NPURT_FLOAT8_E5M2 = 19,
  NPURT_FLOAT8_E5M2FNUZ = 20,
  NPURT_UINT4 = 21,
  NPURT_INT4 = 22,
  NPURT_FLOAT4_E2M1 = 23,
  NPURT_FLOAT8_E8M0 = 24,
  NPURT_UINT2 = 25,
  NPURT_INT2 = 26
};

/* Storage formats, under their ACL numbers. ND, NCHW and NCDHW are plain: row-major over the sizes. */
enum {
  NPURT_FORMAT_NCHW = 0,
  NPURT_FORMAT_NHWC = 1,
  NPURT_FORMAT_ND = 2,
  NPURT_FORMAT_NC1HWC0 = 3,
  NPURT_FORMAT_FRACTAL_Z = 4,
  NPURT_FORMAT_NDHWC = 27,
  NPURT_FORMAT_FRACTAL_NZ = 29,
  NPURT_FORMAT_NCDHW = 30,
  NPURT_FORMAT_NDC1HWC0 = 32,
  NPURT_FORMAT_FRACTAL_Z_3D = 33,
  NPURT_FORMAT_FRACTAL_NZ_C0_16 = 50,
  NPURT_FORMAT_FRACTAL_NZ_C0_32 = 51,
  NPURT_FORMAT_FRACTAL_NZ_C0_2 = 52,
  NPURT_FORMAT_FRACTAL_NZ_C0_4 = 53,
  NPURT_FORMAT_FRACTAL_NZ_C0_8 = 54
};

/* Where a tensor's data lies. */
enum {
  NPURT_DEVICE_HOST = 0,
  /* The memory of the model's device, such as cudaMalloc's: for a session's inputs and outputs alone, which
   * are then plain, dense and aligned for their dtype. Whatever writes an input has finished before the run.
   */
  NPURT_DEVICE_ACCELERATOR = 1
};

/* A rank that is open or not yet known. `sizes` is then NULL. */
enum { NPURT_ANY_RANK = -1 };

/* Describes memory and owns none. */
typedef struct npurt_tensor {
  size_t struct_size;
  int32_t dtype;
  int32_t format;
  int32_t device;
  int32_t rank;
  const int64_t* sizes;   /* The logical sizes, whatever the format: [N,C,H,W] for NHWC too. */
  const int64_t* strides; /* In elements, not negative, for plain formats only. NULL means dense. */
  int64_t c0;             /* The block width; 0 takes the format's default for the dtype. */
  void* data;             /* Of any alignment. It may be NULL where there are no elements. */
  size_t byte_size;       /* The length of `data`. */
} npurt_tensor;

#define NPURT_TENSOR_INIT \
  { sizeof(npurt_tensor), NPURT_FLOAT32, NPURT_FORMAT_ND, NPURT_DEVICE_HOST, 0, NULL, NULL, 0, NULL, 0 }

/* Checks the dtype, sizes, strides and format, and fills in `c0` and the `byte_size` that they need. */
NPURT_API npurt_status* npurt_tensor_describe(npurt_tensor* tensor);

/* The sizes that the format's storage is row-major over. `sizes` has room for `capacity` of them; where it is
 * NULL, only their number is told. */
NPURT_API npurt_status* npurt_tensor_storage_sizes(const npurt_tensor* tensor, int64_t* sizes,
                                                   size_t capacity, size_t* count);

/* As npurt_tensor_describe, but the format is only a wish: it becomes the one that torch_npu would allocate,
 * such as ND for a vector in FRACTAL_NZ. The tensor has no strides. */
NPURT_API npurt_status* npurt_tensor_infer_format(npurt_tensor* tensor);

/* Describes dense storage of the same format and C0 over new sizes, to which the tensor then points.
 * `content` is NULL, or what the storage must hold: if that has more elements, the tensor points to its sizes
 * instead, in a plain format. No element is moved, so `data` becomes NULL. */
NPURT_API npurt_status* npurt_tensor_resize(npurt_tensor* tensor, int32_t rank, const int64_t* sizes,
                                            const npurt_tensor* content);

/* Gives 1 where both have the same sizes, strides and storage sizes, and formats that are equal or both
 * plain, and else 0. Dtypes count only through C0. */
NPURT_API npurt_status* npurt_tensor_same_storage(const npurt_tensor* a, const npurt_tensor* b,
                                                  int32_t* is_same);

/* Copies between two tensors of one dtype and the same sizes that do not overlap, and zeroes the target's
 * padding. Each `byte_size` is exactly what the format needs or, with strides, at least their reach. */
NPURT_API npurt_status* npurt_tensor_convert(const npurt_tensor* source, const npurt_tensor* target);

/* ---- Quantization ---- */

/* Each works along the last axis. z is the source in float32, times the factors if there are any, and Q is
 * the largest number of the values' dtype. Results round to even and saturate. */
enum {
  NPURT_QUANT_NONE = 0,      /* A copy. */
  NPURT_QUANT_STATIC = 1,    /* z, for which the factors are required. */
  NPURT_QUANT_PER_TOKEN = 2, /* z / s, with a float32 scale s = max |z| / Q for each row. */
  NPURT_QUANT_PER_GROUP = 3, /* The same for each group of a row. */
  NPURT_QUANT_MX = 4         /* Groups of 32, with an even number of E8M0 scales a row. No factors. */
};

typedef struct npurt_quantization {
  size_t struct_size;
  int32_t mode;
  int32_t dtype;      /* Of the values: INT8, INT4, FLOAT8_E4M3FN, FLOAT8_E5M2 or FLOAT4_E2M1. */
  int64_t group_size; /* 0 takes the mode's own. Only PER_GROUP has a choice: up to 65535, by default 128. */
} npurt_quantization;

#define NPURT_QUANTIZATION_INIT \
  { sizeof(npurt_quantization), NPURT_QUANT_PER_TOKEN, NPURT_INT8, 0 }

/* Describes the scales that npurt_quantize makes of `source`, whose `data` is not read. They point into
 * `sizes`, which has room for as many as the source's rank, and their `data` is NULL. */
NPURT_API npurt_status* npurt_quantize_describe_scales(const npurt_quantization* quantization,
                                                       const npurt_tensor* source, int64_t* sizes,
                                                       npurt_tensor* scales);

/* `factors` are the static or the smoothing scales, one or one for each column, or NULL. `values` has the
 * source's sizes. `scales` is NULL for NONE and STATIC. Any format or strides will do. */
NPURT_API npurt_status* npurt_quantize(const npurt_quantization* quantization, const npurt_tensor* source,
                                       const npurt_tensor* factors, const npurt_tensor* values,
                                       const npurt_tensor* scales);

/* Multiplies the values by their scales, into a float `target`; smoothing is not undone. For STATIC it
 * divides by `scales`, which are the factors. For NONE they may be NULL. */
NPURT_API npurt_status* npurt_dequantize(const npurt_quantization* quantization, const npurt_tensor* values,
                                         const npurt_tensor* scales, const npurt_tensor* target);

/* A quantized product's group sizes {m, n, k}, each from 0 to 65535, as the one number that a model gives. */
NPURT_API npurt_status* npurt_group_sizes_pack(const int64_t sizes[3], int64_t* packed);
NPURT_API npurt_status* npurt_group_sizes_unpack(int64_t packed, int64_t sizes[3]);

/* ---- Options ---- */

typedef struct npurt_options npurt_options;

NPURT_API npurt_status* npurt_options_create(npurt_options** options);
NPURT_API npurt_status* npurt_options_copy(const npurt_options* options, npurt_options** copy);
NPURT_API void npurt_options_free(npurt_options* options);

/* Refuses unknown keys and bad values. The first value of each key is its default.
 *
 *   Read by npurt_model_load (npurt_session_create refuses a value that differs from the model's):
 *     "device"   "cpu", "cuda", "reference"; or one GPU of several, as in "cuda:1"
 *     "precision"  "f32", "tf32", "f16", "bf16": what products round float32 to; the CPU has no tf32
 *     "fusion"   "true", "false"
 *     "strict"   "false", "true": refuse a model with an op that would fall back to the CPU
 *     "verify"   "true", "false": check the weights' checksums, which reads them all, on "threads" threads
 *     "state"    "" (the ties that the file holds), "none", or ties such as "h=h_out,past.*=present.*"
 *     "feed"     "", or ONNX inputs such as "w,b" whose default values would be folded in as weights
 *     "cache_type"  "" (f16 with quantised weights or a GPU's precision f16, else f32), "f32", "f16", "int8":
 *                of a decoder that comes as a Hugging Face folder or a GGUF file
 *   Read by npurt_session_create, which takes what is not set from the model's options:
 *     "threads"  "0" (as many as the affinity mask and the cgroup's CPU quota allow), or a larger number
 *     "cache_capacity"  "0", or the entries that each cache has room for from the start
 *     "memory_limit"  "0" (none), or the most bytes that npurt_session_get_memory may come to
 *     "seed"     none, or a number from 0 to 2^64 - 1: random ops without a seed of their own then draw the
 *                same numbers in each such session's first run, in its second, and so on
 */
NPURT_API npurt_status* npurt_options_set(npurt_options* options, const char* key, const char* value);

/* Later releases may add levels; a lower one matters more. */
enum { NPURT_LOG_WARNING = 1, NPURT_LOG_INFO = 2 };

/* `message` is one line for people, valid during the call. It runs on the thread that loads the model or uses
 * one of its sessions, so on several at once, and must not call the library. */
typedef void (*npurt_log_function)(void* context, int32_t level, const char* message);

/* Read by npurt_model_load. The model and its sessions keep both pointers. With NULL, the default, nothing is
 * logged. */
NPURT_API npurt_status* npurt_options_set_log(npurt_options* options, npurt_log_function function,
                                              void* context);

/* Calls task(job, index) once for each index below `count`, on any threads and in any order, and returns when
 * all of those calls have. No task waits for another. `count` is at least 2 and at most the option "threads".
 * It runs on the thread that loads the model or uses one of its sessions, so on several at once. While it
 * waits, it may run other sessions, but no chat of the same generator. */
typedef void (*npurt_task_function)(void* job, size_t index);
typedef void (*npurt_parallel_function)(void* context, size_t count, npurt_task_function task, void* job);

/* Has the program's own threads do the work, and the library start none for the CPU. Read by
 * npurt_model_load, and like "threads" by npurt_session_create; both keep the two pointers. With NULL, the
 * default, oneTBB does the work. */
NPURT_API npurt_status* npurt_options_set_parallel(npurt_options* options, npurt_parallel_function function,
                                                   void* context);

/* ---- Custom ops ---- */

/* One call of an op's function. The library makes it, and it is valid during the call, as are the pointers in
 * the tensors that describe it. They are plain, dense, on the host and aligned for their dtype. */
typedef struct npurt_op_call {
  const char* node;
  int64_t version;    /* The opset that the model imports for the op's domain. */
  size_t input_count; /* Up to the last one that is not left out. */
  size_t output_count;
} npurt_op_call;

/* Not to be written. The rank is NPURT_ANY_RANK where the node has no such input or attribute. An input has
 * no `data` in a shape function. Attributes are INT64 or FLOAT32 of rank 0, or of rank 1 for lists; a string
 * is UINT8 of rank 1, without a closing zero; a tensor is itself. */
NPURT_API npurt_status* npurt_op_input(const npurt_op_call* call, size_t index, npurt_tensor* tensor);
NPURT_API npurt_status* npurt_op_attribute(const npurt_op_call* call, const char* name, npurt_tensor* tensor);
/* For a shape function: copies the dtype and the sizes. */
NPURT_API npurt_status* npurt_op_describe_output(npurt_op_call* call, size_t index,
                                                 const npurt_tensor* tensor);
/* For a compute function: the memory to fill, which overlaps no input. */
NPURT_API npurt_status* npurt_op_output(const npurt_op_call* call, size_t index, npurt_tensor* tensor);

/* Gives NULL, or a status that the library frees. It may run on any thread and on several at once, and must
 * not use the session that calls it, but to cancel it. */
typedef npurt_status* (*npurt_op_function)(void* context, npurt_op_call* call);

typedef struct npurt_custom_op {
  size_t struct_size;
  const char* name; /* The ONNX domain and op, as in "com.example.Scale". ONNX's own domain is "ai.onnx". */
  /* Describes every output, from the attributes and the inputs' dtypes and sizes alone. At load it may be
   * tried on made-up sizes. NULL gives each output the dtype and sizes of input 0. */
  npurt_op_function shape;
  npurt_op_function compute; /* Not called where all outputs are empty. */
  void* context;
} npurt_custom_op;

#define NPURT_CUSTOM_OP_INIT \
  { sizeof(npurt_custom_op), NULL, NULL, NULL, NULL }

/* Read by npurt_model_load. The model and its sessions keep the functions and the context. */
NPURT_API npurt_status* npurt_options_add_op(npurt_options* options, const npurt_custom_op* op);

/* ---- Models ---- */

typedef struct npurt_model npurt_model;

/* Maps a .fb file, or converts an ONNX file in memory. They are told apart by content. Once a mapped file is
 * changed in place, runs fail with NPURT_IO_ERROR; replace it by renaming. `options` may be NULL. */
NPURT_API npurt_status* npurt_model_load(const char* path, const npurt_options* options, npurt_model** model);

typedef void (*npurt_release_function)(void* context);

/* As npurt_model_load, for a file's bytes. They stay the caller's, and must not change until the library
 * calls release(context). It does so exactly once, even where the load fails, and at the latest when the
 * model and all its sessions are freed. `release` may be NULL. A .fb that is aligned to 64 bytes is computed
 * on in place; any other is copied. ONNX cannot have external data. */
NPURT_API npurt_status* npurt_model_load_memory(const void* data, size_t byte_size,
                                                npurt_release_function release, void* context,
                                                const npurt_options* options, npurt_model** model);

NPURT_API void npurt_model_free(npurt_model* model);

/* An input or output as the model declares it. The pointers are valid until the model is freed. */
typedef struct npurt_port {
  size_t struct_size;
  const char* name;
  int32_t dtype;
  int32_t rank;                  /* May be NPURT_ANY_RANK. */
  const int64_t* sizes;          /* -1 where a size is open. */
  const char* const* size_names; /* For each size: the name of an open one, or "". */
} npurt_port;

#define NPURT_PORT_INIT \
  { sizeof(npurt_port), NULL, 0, 0, NULL, NULL }

/* Counts the required inputs. The optional ones, which have default values, follow them: their indices start
 * at this count. */
NPURT_API npurt_status* npurt_model_input_count(const npurt_model* model, size_t* count);
NPURT_API npurt_status* npurt_model_optional_input_count(const npurt_model* model, size_t* count);
NPURT_API npurt_status* npurt_model_output_count(const npurt_model* model, size_t* count);
NPURT_API npurt_status* npurt_model_input(const npurt_model* model, size_t index, npurt_port* port);
NPURT_API npurt_status* npurt_model_output(const npurt_model* model, size_t index, npurt_port* port);

/* The index of the first port of that name, or NPURT_INVALID_ARGUMENT. */
NPURT_API npurt_status* npurt_model_find_input(const npurt_model* model, const char* name, size_t* index);
NPURT_API npurt_status* npurt_model_find_output(const npurt_model* model, const char* name, size_t* index);

/* An entry of the model's metadata, such as an ONNX property. The pointers are valid until the model is
 * freed. Both end with a zero that their sizes leave out. They come from the file, so they may hold any
 * bytes. */
typedef struct npurt_metadata {
  size_t struct_size;
  const char* key;
  size_t key_size;
  const char* text;
  size_t text_size;
} npurt_metadata;

#define NPURT_METADATA_INIT \
  { sizeof(npurt_metadata), NULL, 0, NULL, 0 }

/* The entries are sorted by key. */
NPURT_API npurt_status* npurt_model_metadata_count(const npurt_model* model, size_t* count);
NPURT_API npurt_status* npurt_model_metadata(const npurt_model* model, size_t index, npurt_metadata* entry);
/* A key that the model lacks is no failure: the entry's pointers are then NULL. */
NPURT_API npurt_status* npurt_model_find_metadata(const npurt_model* model, const char* key,
                                                  npurt_metadata* entry);

/* Where an op runs. The pointers are valid until the model is freed. */
typedef struct npurt_placement {
  size_t struct_size;
  const char* node; /* The source model's name; a node may have become several ops. */
  const char* op;
  const char* device;
  const char* reason;  /* For people: why that is not the model's device, or "". */
  int32_t is_fallback; /* 1 where the device lacks the op, which "strict" refuses. */
} npurt_placement;

#define NPURT_PLACEMENT_INIT \
  { sizeof(npurt_placement), NULL, NULL, NULL, NULL, 0 }

/* The ops of the plan that was made at load, but for those that only move data. What is planned at a run, as
 * after a size that depends on data, is not among them: its fallbacks show in the log. */
NPURT_API npurt_status* npurt_model_placement_count(const npurt_model* model, size_t* count);
NPURT_API npurt_status* npurt_model_placement(const npurt_model* model, size_t index,
                                              npurt_placement* placement);

/* ---- Sessions ---- */

/* One stream of runs, with its own threads and memory. With shapes unchanged, a run allocates nothing, except
 * in ops that have no tuned kernel. */
typedef struct npurt_session npurt_session;

/* `options` may be NULL. */
NPURT_API npurt_status* npurt_session_create(const npurt_model* model, const npurt_options* options,
                                             npurt_session** session);
NPURT_API void npurt_session_free(npurt_session* session);

/* Holds until it is set again. Every run reads `data` afresh and never writes it. `byte_size` is as for
 * npurt_tensor_convert. `data` may be NULL for npurt_session_prepare. Preparing or running checks the dtype
 * and sizes against the model. For an optional input, a `tensor` of NULL brings its default value back. */
NPURT_API npurt_status* npurt_session_set_input(npurt_session* session, size_t index,
                                                const npurt_tensor* tensor);

/* Says where and how later runs deliver an output. NULL is the default: plain, in the session's own memory.
 * Otherwise the dtype is the output's; the sizes are those that a run must give, or the rank is
 * NPURT_ANY_RANK; and `data` is NULL for the session's own memory, or has room for the result in its
 * `byte_size` bytes and overlaps no input and no other output. */
NPURT_API npurt_status* npurt_session_set_output(npurt_session* session, size_t index,
                                                 const npurt_tensor* tensor);

/* Optional: plans for the inputs' sizes without running. */
NPURT_API npurt_status* npurt_session_prepare(npurt_session* session);

NPURT_API npurt_status* npurt_session_run(npurt_session* session);

/* Describes an output of the last run. The pointers are valid until the session is next prepared, run or
 * trimmed, or is freed; one that is set as an input by then lasts through the next run. After
 * npurt_session_prepare, `data` is NULL, and the rank may be NPURT_ANY_RANK if any size in the model depends
 * on inputs' elements. */
NPURT_API npurt_status* npurt_session_get_output(const npurt_session* session, size_t index,
                                                 npurt_tensor* tensor);

/* Any thread or signal handler may call these three, while the session runs or not; NULL is ignored. After a
 * cancel, or once the deadline has passed, the run in progress and all later ones fail with NPURT_CANCELLED
 * or NPURT_DEADLINE_EXCEEDED. They leave the state as it was, and the caller's output buffers undefined. */
NPURT_API void npurt_session_cancel(npurt_session* session);
/* Counted from this call. It replaces an earlier deadline, even one that has passed, but not a cancel.
 * INT64_MAX is no deadline. */
NPURT_API void npurt_session_set_deadline(npurt_session* session, int64_t microseconds);
/* Ends a cancel and removes the deadline. */
NPURT_API void npurt_session_resume(npurt_session* session);

/* Frees the plans, the working memory and the outputs, but for one that is set as an input. The state and all
 * settings stay, and the next run allocates as a first one does. */
NPURT_API npurt_status* npurt_session_trim(npurt_session* session);
/* The bytes of the session's tensors, working memory and own plans on the host: now, and at most so far. The
 * model's weights are not among them. Either pointer may be NULL. Any thread may call it at any time.
 */
NPURT_API npurt_status* npurt_session_get_memory(const npurt_session* session, size_t* held, size_t* peak);

/* These two read an output of the last run on the host or on the device, so that little of it need cross.
 *
 * For each row along the last axis of a float output, the `k` greatest elements and their indices: the
 * greatest first, with NaN above all and equal ones in their order. Each array is on the host, and has room
 * for `capacity` numbers, which must be at least `k` for each row. */
NPURT_API npurt_status* npurt_session_top_k(npurt_session* session, size_t index, size_t k, float* values,
                                            int64_t* indices, size_t capacity);
/* Copies `byte_size` bytes of an output's `data`, from `offset` on, to the host. */
NPURT_API npurt_status* npurt_session_read_output(npurt_session* session, size_t index, size_t offset,
                                                  void* data, size_t byte_size);

/* The session's queue on its device: for "cuda" a cudaStream_t, and NULL for a device without one. Make it
 * wait for work of your own that writes an input, and the host need not. It lasts as long as the session. */
NPURT_API npurt_status* npurt_session_get_stream(const npurt_session* session, void** stream);

/* ---- State ---- */

/* A state is an input that is tied to an output: each session feeds it with the result of its last successful
 * run. Neither port is among the model's inputs and outputs. A state starts as zeros, and is empty along an
 * open axis that the model concatenates on. One whose output is that concatenation is a cache: it grows in
 * place, and doubles when it is full. An output that is only an empty placeholder leaves its state as it is.
 */
NPURT_API npurt_status* npurt_model_state_count(const npurt_model* model, size_t* count);
/* Describes the tied input. */
NPURT_API npurt_status* npurt_model_state(const npurt_model* model, size_t index, npurt_port* port);
NPURT_API npurt_status* npurt_model_find_state(const npurt_model* model, const char* name, size_t* index);

/* Describes the session's own memory, which is not to be written; a cache may have strides. The pointers are
 * valid until the state next changes. Until a run or the caller gives it a value, the rank is NPURT_ANY_RANK.
 */
NPURT_API npurt_status* npurt_session_get_state(const npurt_session* session, size_t index,
                                                npurt_tensor* tensor);
/* Copies the tensor, which is as for npurt_session_set_input. */
NPURT_API npurt_status* npurt_session_set_state(npurt_session* session, size_t index,
                                                const npurt_tensor* tensor);

/* Makes every state as it is in a new session. */
NPURT_API npurt_status* npurt_session_reset_state(npurt_session* session);
/* Keeps the first `length` entries of each cache. Refused where some state is not a cache. */
NPURT_API npurt_status* npurt_session_rewind_state(npurt_session* session, int64_t length);

/* Writes all states as bytes that any session on the same model can restore, on any machine. `data` has room
 * for `capacity` bytes; where it is NULL, only their number is told. */
NPURT_API npurt_status* npurt_session_save_state(const npurt_session* session, void* data, size_t capacity,
                                                 size_t* byte_size);
/* Refuses damaged bytes, and those saved from another model. */
NPURT_API npurt_status* npurt_session_restore_state(npurt_session* session, const void* data,
                                                    size_t byte_size);

/* Slots: sequences of different lengths that share each run of a decoder, one as each batch item.
 *
 * Resets the state, and gives each cache `count` empty slots with room for `capacity` entries; a count of 0
 * ends that. The model then always sees a past of `capacity` entries, and the padding is hidden from it.
 * Resetting and rewinding the state apply to each slot, and the calls that get, set, save or restore it whole
 * are refused. */
NPURT_API npurt_status* npurt_session_set_slots(npurt_session* session, size_t count, int64_t capacity);
/* Changes the number and the capacity of a session's slots. Those that remain keep their entries, which must
 * fit. It needs memory for the old and the new ones at once. */
NPURT_API npurt_status* npurt_session_resize_slots(npurt_session* session, size_t count, int64_t capacity);
NPURT_API npurt_status* npurt_session_get_slot_length(const npurt_session* session, size_t slot,
                                                      int64_t* length);
/* Keeps the slot's first `length` entries. With 0, its sequence leaves. */
NPURT_API npurt_status* npurt_session_rewind_slot(npurt_session* session, size_t slot, int64_t length);
/* As for the whole state of a session with a batch of 1, whose bytes are the same. So a sequence joins by
 * running its prompt in such a session. */
NPURT_API npurt_status* npurt_session_save_slot(const npurt_session* session, size_t slot, void* data,
                                                size_t capacity, size_t* byte_size);
NPURT_API npurt_status* npurt_session_restore_slot(npurt_session* session, size_t slot, const void* data,
                                                   size_t byte_size);
/* As saving `source` and restoring that to the slot, but within the device's memory. Both sessions are of the
 * same loaded model, and `source` has a batch of 1. */
NPURT_API npurt_status* npurt_session_copy_to_slot(npurt_session* session, size_t slot,
                                                   npurt_session* source);

#ifdef __cplusplus
}
#endif

#endif /* NPURT_H_ */
