"""The tests that a run on Windows leaves out, and why."""

import fnmatch
import re

import pytest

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
    """,
    "they call POSIX's functions, or use its libffi or `uname`": """
        vector_widths::no_byte_outside_the_array_is_read*
        compiled_nests::a_row_that_an_if_keeps_out_is_not_read
        c_pointers::the_global_is_the_one_that_the_library_uses*
        c_pointers::a_list_follows_what_c_does_to_its_pointers
        docs::a_pages_code_runs?c?
        examples::delegates?libc_callbacks*
        platforms::*apples*
        project::the_build_names_what_the_system_lacks?libffi*
    """,
    "cffi has no enum of 64 bits there": """
        other_tools::*enum*wide*
    """,
    "a header's names avoid the macros of glibc, but not all those of MinGW": """
        other_tools::every_word_that_a_header_includes_can_be_a_name*
    """,
    "a struct's size alone decides how it is passed there": """
        layout::alignment_from_within_*gcc?and?clang*
    """,
    "two long doubles are 16 bytes there, which can be passed": """
        members::what_c_or_the_abi_forbids_is_refused*c_longdouble_complex*
    """,
    "reading headers is not ported, and they fail before they meet the refusal": """
        bind::a_callback_can_write_through_*
        bind::any_name_or_text_stays_a_name_or_text
        bind::the_file_runs_without_libclang_*
        c_types::other_things_that_a_header_check_refuses
    """,
    "Wine 8 cannot run Node, which pyright needs": """
        types::pyright_*
    """,
    "C++ classes are not ported": """
        examples::cpp*
        examples::ten_thousand_rounds_leave_nothing_behind?shapes?
        other_tools::a_name_that_cannot_be_mangled_is_refused*
        other_tools::dynamic_cast_*
        other_tools::typeid_*
    """,
}


def pytest_collection_modifyitems(items):
    for item in items:
        name = f"{item.path.stem.removeprefix('test_')}::{item.name.removeprefix('test_')}"
        for reason, patterns in TESTS.items():
            if any(fnmatch.fnmatchcase(name, each) for each in patterns.split()):
                item.add_marker(pytest.mark.skip(reason))


def messages_of(error):
    while error is not None:
        yield str(error)
        error = error.__context__


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A test has passed as far as it can once it reaches a refusal, here or in a subprocess."""
    report = yield
    if report.failed and call.excinfo and item.path.stem != "test_windows":  # which tests refusals
        said = "\n".join([*messages_of(call.excinfo.value), report.capstderr])
        if found := re.search(r"\w[\w ]+ is not ported to Windows", said):
            report.outcome, report.longrepr = "skipped", (str(item.path), 0, found[0])
    return report
