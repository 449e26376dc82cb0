/* Functions: the bases of Signature, Function and the pointers to one, and calls both ways. */
#ifndef PV_PYTHON_FUNCTION_H
#define PV_PYTHON_FUNCTION_H

#include "convert.h"

struct Function;
struct Signature;

/* Calls `function`, or else the code at `address`. `names` is a tuple of the parameters', or NULL. */
typedef PyObject *pv_invoker(struct Function *function, void *address, struct Signature *signature, PyObject *name, PyObject *names,
                             PyObject *const *arguments);

typedef struct Signature {
    PyObject_HEAD
    PyObject *parameters; /* a tuple of Type */
    Py_ssize_t count;     /* of those */
    Type *result;
    unsigned receiver_version;  /* the tag of a struct class that the first parameter has taken from C, or 0 */
    const pv_signature *native; /* NULL until its types are complete and it is first needed */
    bool needs_owners;          /* its result may point into an argument */
    pv_invoker *invoke;         /* for native code, once there is a `native` */
    pv_invoker *invoke_c;       /* the same, if a call to C needs nothing before it */
} Signature;

/* What a Python function's results point into. */
typedef struct {
    PyObject *kept; /* NULL or a dict */
    bool is_method;
    const void *address; /* of the function, or NULL */
} pv_results;

/* Native code at an address. If anything must live for that to stay valid, this is the object of an
 * owner there, so that pointer fields keep it. */
typedef struct Function {
    PyObject_HEAD
    pv_owner *owner;
    void *address;
    Signature *signature;
    PyObject *name;
    PyObject *callable;  /* if it is written in Python, which Python then calls directly */
    pv_closure *closure; /* that it owns */
    PyObject *globals;   /* a tuple of the views whose addresses are in its code, or NULL */
    pv_results results;
    Type *fits;          /* the last type of function pointer that it was found to fit */
    struct pv_code *code; /* of its newest version, if it is compiled */
    bool takes_rows;     /* its body is `@compiled`, so a matrix is no array to it */
    bool is_known;       /* its signature is vouched for */
    bool is_bound;       /* to memory that jobs may be using */
    bool keeps_gil;      /* when Python calls it */
    bool stores_no_pointers, calls_no_c;
} Function;

/* One holder of a function: the base of FunctionPointer. */
typedef struct {
    PyObject_HEAD
    Function *function;
    Signature *signature; /* its class's, once it has been called */
    void *first_address;  /* its hash */
    bool is_temporary;    /* it was read from a field or a delegate, which gives a new one each time */
    bool is_with_c;       /* passing it again changes nothing */
} Handle;

extern PyTypeObject pv_signature_class, pv_function_class, pv_handle_class, pv_entry_class, pv_argument_class,
    pv_in_use_class, pv_listener_class, pv_delegate_class;

static inline Py_ssize_t pv_parameter_count(const Signature *signature) { return signature->count; }
static inline Type *pv_parameter(const Signature *signature, Py_ssize_t index) {
    return (Type *)PyTuple_GET_ITEM(signature->parameters, index);
}

/* `arguments[-1]` is the callee's to use. A Python function needs no check of its result. */
static inline PyObject *pv_vectorcall(PyObject *callable, PyObject **arguments, Py_ssize_t count) {
    size_t flagged = (size_t)count | PY_VECTORCALL_ARGUMENTS_OFFSET;
    if (PV_HAS_GIL && PyFunction_Check(callable)) return ((PyFunctionObject *)callable)->vectorcall(callable, arguments, flagged, NULL);
    return PyObject_Vectorcall(callable, arguments, flagged, NULL);
}

/* function.c */

int pv_prepare_signature(Signature *signature);
static inline int pv_ready_signature(Signature *signature) {
    return PV_LIKELY(signature->native) ? 0 : pv_prepare_signature(signature);
}
PyObject *pv_functions_at(PyObject *module, PyObject *address);

/* handle.c */

Function *pv_function_known_to_fit(PyObject *value, Type *type); /* borrowed; or NULL, with no exception */
void pv_note_fit(PyObject *value, Function *function, Type *type);

/* A new reference to what a compiled or Python function was last time, if passing it needs no new
 * look at its annotations; or NULL. If it `is_reusable`, put it back after the call. */
Function *pv_remembered_function(Type *type, PyObject *value, unsigned mode, bool *is_reusable);
void pv_put_back_function(Function *function);

PyObject *pv_new_handle(Type *type, Function *function);
PyObject *pv_handle_at(Type *type, void *address);
int pv_hand_over(Type *type, PyObject *value, Raw *raw); /* lets C keep a function that it is passed */

bool pv_is_declared(PyObject *entry); /* and not a wrapper for `@const`: entry.c */

/* shortcuts.c */

typedef struct {
    const char *name;
    Py_ssize_t count;
    PyObject *(*run)(PyObject *const *arguments);
    bool may_lack_second; /* which is then NULL */
} pv_shortcut;

extern const pv_shortcut pv_shortcuts[];

PyObject *pv_built_in_sizeof(PyObject *module, PyObject *function);

/* calls.c */

pv_invoker pv_prepare_and_invoke, *pv_choose_invoker(const Signature *signature, const pv_signature *native);

PV_INLINE PyObject *pv_invoke(Function *function, void *address, Signature *signature, PyObject *name, PyObject *names,
                              PyObject *const *arguments) {
    bool is_plain_c = address && !(function && ((uintptr_t)function->callable | (uintptr_t)function->code | function->is_bound));
    return (is_plain_c && signature->invoke_c ? signature->invoke_c : pv_prepare_and_invoke)(function, address, signature, name, names, arguments);
}

/* Replaces each argument with a new reference to what C would see. */
int pv_round_trip_all(Signature *signature, PyObject *name, PyObject *names, PyObject *const *arguments, PyObject **seen,
                      bool takes_read_only);

/* Checks what a Python function has returned to Python, and steals it. */
PyObject *pv_checked_result(Type *type, PyObject *name, PyObject *result);

/* jumps.c */

bool pv_is_in_callback(void);
PyObject *pv_unwind_for(Signature *signature, void *address, PyObject *name, PyObject *const *arguments); /* always NULL */

/* After a call through a pointer or a slot that never returns: the callback that this exception ends
 * will not return to C either. Always NULL. */
PyObject *pv_leave_c_with_exception(void);

/* For a function that has raised: reports that, unless it is for a last call. Gives its exit, or NULL. */
const pv_last_call *pv_report_failure(const void *function);

/* If the current exception is for a last call, clears it and gives that call. Else NULL. */
const pv_last_call *pv_take_last_call(void);

/* listener.c */

int pv_call_listener_from_c(const struct pv_listener *native, void *result, void **arguments);
bool pv_listener_never_returns(const struct pv_listener *native);

#endif
