/* For Ctrl-C, Windows starts a thread in the process at kernelbase's CtrlRoutine. */
#include <windows.h>

static DWORD wait_and_press(void *path) {
    while (GetFileAttributesW(path) == INVALID_FILE_ATTRIBUTES) Sleep(10);
    LPTHREAD_START_ROUTINE routine = (void *)GetProcAddress(GetModuleHandleA("kernelbase"), "CtrlRoutine");
    return routine((void *)CTRL_C_EVENT);
}

void press_ctrl_c_for(const wchar_t *path) { CreateThread(NULL, 0, wait_and_press, _wcsdup(path), 0, NULL); }
