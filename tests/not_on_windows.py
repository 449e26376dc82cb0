"""The tests that a run on Windows leaves out, and why."""

import fnmatch

import pytest

FILES = {
    "reading headers is not ported": "bind by_value implementing real_headers",
    "exports are not ported": "export export_hosts export_jumps export_events",
    "they use Linux's libraries": "docs examples jumps main_loops",
    "they check the source, with tools that run on Linux": "project types",
}

# Patterns for `file::test`, without the `test_` of each.
TESTS = {
    "POSIX has processes that fork, and signals": """
        *fork*
        compiled_names::a_loop_sees_a_signal_handlers_write
        atomic::so_do_real_signals
        atomic::ctrl_c_never_leaves_a_lock_held
        job_threads::*signal*
        job_threads::a_child_finishes_a_job_that_its_last_thread_schedules*
        job_threads::a_child_reports_its_own_unseen_failures
    """,
    "Windows ends the other threads before a library's exit handlers, which then wait for ever": """
        callbacks::exit_is_clean_while_c_still_calls_back*
    """,
    "they use Linux's /proc, limits or file modes": """
        compiled_names::memory_stays_flat_when_a_cell_is_edited_and_run_again
        compiled_cache::a_folder_that_cannot_be_made_or_that_others_can_write_*
        compiled_objects::running_out_of_memory_is_a_memory_error
        job_threads::the_pool_f*
        scheduling::the_pool_starts_on_first_use_*
        ownership::a_linked_node_of_16_bytes_takes_at_most_160
    """,
    "they use Linux's libraries": """
        platforms::*apples*
        c_pointers::a_real_gsource_is_adopted
        c_pointers::the_global_is_the_one_that_the_library_uses*
        c_pointers::a_list_follows_what_c_does_to_its_pointers
        libraries::calls_release_the_gil
        libraries::an_array_is_a_pointer_and_a_length
    """,
    "there Python's own sum stops compensating at an integer of more than 32 bits": """
        compiled_arithmetic::functions?sum((a,?b,?c,?0.1))*
    """,
    "cffi has no enum of 64 bits there": """
        other_tools::*enum*wide*
    """,
    "a header's names avoid the macros of glibc, but not all those of MinGW": """
        other_tools::every_word_that_a_header_includes_can_be_a_name*
    """,
    "two long doubles are 16 bytes there, which can be passed": """
        members::what_c_or_the_abi_forbids_is_refused*c_longdouble_complex*
    """,
    "reading headers is not ported": """
        c_types::an_exported_header_compiles_and_matches*
        c_types::other_things_that_a_header_check_refuses
        c_types::virtual_functions_out_of_order_are_named
        c_types::both_are_commands
    """,
    "scripts/test-windows does not install Dask": """
        workers::*dask*
    """,
    "C++ is not ported": """
        *c++*
        callbacks::a_callback_that_outlasts_exit_is_not_unwound
        members::the_header_is_c_plus_plus_too_*
        other_tools::a_name_that_cannot_be_mangled_is_refused*
        other_tools::dynamic_cast_*
        other_tools::typeid_*
    """,
}

IGNORED = [f"test_{name}.py" for names in FILES.values() for name in names.split()]


def pytest_collection_modifyitems(items):
    for item in items:
        name = f"{item.path.stem.removeprefix('test_')}::{item.name.removeprefix('test_')}"
        for reason, patterns in TESTS.items():
            if any(fnmatch.fnmatchcase(name, each) for each in patterns.split()):
                item.add_marker(pytest.mark.skip(reason))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """A test that reaches a refusal has passed as far as it can."""
    try:
        return (yield)
    except (OSError, TypeError) as error:
        if "is not ported to Windows" in str(error):
            pytest.skip(str(error))
        raise
