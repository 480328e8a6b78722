/* The dualmode kernel contract, as a C ABI.
 *
 * A kernel is a pure function with derivative rules. Every rule has the same signature: it reads
 * the arrays of a dm_call and fills call->results. With P primals and M outputs:
 *
 *   rule            reads, besides the primals   results
 *   value                                        M outputs, then aux, then residuals
 *   jvp             residuals, tangents          M:  J t
 *   vjp             residuals, cotangents        P:  J^T c
 *   hvp             cotangents, tangents         P:  the derivative of vjp along t
 *   d2              tangents, tangents2          M:  the derivative of jvp along t2
 *   value_and_grad                               the scalar output, then aux, then P gradients
 *   hessian                                      P * P blocks; block i * P + j has the shape of
 *                                                primal i followed by that of primal j
 *
 * Arrays are dense and row-major. Results arrive uninitialised: write every element. Before a rule
 * runs, every array has been checked against what `shapes` reports. The tangent and the results
 * that belong to a non-differentiable primal have data == NULL.
 *
 * dm_kernel and dm_call only ever grow at their ends, and carry their size; the other structs are
 * frozen. A kernel built against one release therefore loads in every later one.
 */
#ifndef DUALMODE_KERNEL_H
#define DUALMODE_KERNEL_H

#include <stddef.h>
#include <stdint.h>
#include <stdio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DM_ABI_VERSION 1
#define DM_MAX_RANK 16

/* `DM_EXPORT const dm_kernel name = {...};` is what dualmode.load_kernel(library, "name") finds. */
#ifdef __cplusplus
#define DM_EXPORT extern "C" __attribute__((visibility("default")))
#else
#define DM_EXPORT __attribute__((visibility("default")))
#endif

/* What a rule returns. */
enum {
  DM_OK = 0,
  /* No answer at this point, as after a failed solve. A density becomes -inf with zero derivatives,
   * any other result NaN, and a sampler moves on. Aux outputs keep what the rule wrote. */
  DM_REJECT = 1,
  /* Stop, and show call->message to the user. See dm_fail. */
  DM_ERROR = 2
};

enum {
  DM_BOOL = 1,
  DM_INT8,
  DM_INT16,
  DM_INT32,
  DM_INT64,
  DM_UINT8,
  DM_UINT16,
  DM_UINT32,
  DM_UINT64,
  DM_FLOAT32,
  DM_FLOAT64,
  DM_COMPLEX64,
  DM_COMPLEX128
};

/* dm_kernel.flags */
enum {
  /* Rules may run on several threads at once. Without this flag, calls are serialised. */
  DM_THREAD_SAFE = 1 << 0,
  /* The output is a log density, so a rejected point is -inf rather than NaN. */
  DM_DENSITY = 1 << 1,
  /* Rules loop over the points begin..end themselves, with dm_at and call->reject. Without this
   * flag a rule is called once per point, and `data` is that point's. */
  DM_BATCHED = 1 << 2,
  /* Rules accept data == NULL for a tangent or cotangent that is zero and for a result that nobody
   * wants. Without this flag they get real zeros and real room. */
  DM_SPARSE = 1 << 3
};

typedef struct dm_array {
  void *data;
  const int64_t *shape;         /* of one point: `rank` entries */
  const int64_t *batch_strides; /* bytes per step of each batch axis; 0 where it is shared */
  int64_t size;                 /* elements in one point */
  int32_t rank;
  int32_t dtype;
} dm_array;

typedef struct dm_shape {
  int32_t dtype;
  int32_t rank;
  int64_t shape[DM_MAX_RANK];
} dm_shape;

/* A setting that is fixed when the caller is compiled. */
typedef union dm_option {
  int64_t integer;
  double real;
} dm_option;

typedef struct dm_call {
  size_t struct_size;
  const dm_array *primals;
  const dm_array *residuals;
  const dm_array *cotangents; /* one per output */
  const dm_array *tangents;   /* one per primal */
  const dm_array *tangents2;  /* one per primal */
  const dm_array *results;
  const dm_option *options;
  int64_t n_options;
  void *context; /* dm_kernel.context */
  char *message;
  size_t message_size;

  /* For DM_BATCHED kernels. Points are numbered row-major through batch_shape. */
  int64_t batch_rank;
  const int64_t *batch_shape;
  int64_t begin, end;
  void (*reject)(const struct dm_call *call, int64_t point);
  void *host; /* private to dualmode */
} dm_call;

typedef int32_t (*dm_rule)(const dm_call *call);

typedef struct dm_kernel {
  size_t struct_size;  /* sizeof(dm_kernel) */
  int32_t abi_version; /* DM_ABI_VERSION */
  uint32_t flags;
  int32_t n_primals;
  int32_t n_outputs;
  int32_t n_aux;              /* further outputs that have no derivative, such as statistics */
  int32_t n_residuals;        /* work that `value` saves for jvp and vjp at the same point */
  uint64_t nondifferentiable; /* bit i: primal i has no derivative. Integers never have one. */
  void *context;

  /* Checks the dtypes and shapes of call->primals, and the options, and describes the outputs, aux
   * and residuals, in that order. It must not read the primals' data. */
  int32_t (*shapes)(const dm_call *call, dm_shape *out);

  /* NULL where the kernel has no such rule. */
  dm_rule value;
  dm_rule jvp;
  dm_rule vjp;
  dm_rule hvp;
  dm_rule d2;
  dm_rule value_and_grad;
  dm_rule hessian;

  /* The keywords that fill call->options, in order, as in "steps:integer,tolerance:real"; or NULL. */
  const char *options;
} dm_kernel;

/* `return dm_fail(call, "x must be positive");` */
static inline int32_t dm_fail(const dm_call *call, const char *message) {
  snprintf(call->message, call->message_size, "%s", message);
  return DM_ERROR;
}

/* The data of one point of a batch, or NULL if the array has none. */
static inline void *dm_at(const dm_call *call, const dm_array *array, int64_t point) {
  char *data = (char *)array->data;
  if (!data || !call->batch_rank) return data;
  for (int64_t axis = call->batch_rank - 1; axis > 0; --axis) {
    data += point % call->batch_shape[axis] * array->batch_strides[axis];
    point /= call->batch_shape[axis];
  }
  return data + point * array->batch_strides[0];
}

#ifdef __cplusplus
}
#endif

#endif
