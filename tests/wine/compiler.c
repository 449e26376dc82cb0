/* A Windows program that runs the cross compiler, so that setuptools and the tests have a `gcc`.
 * Wine's CreateProcess can start a Unix program, but neither wait for it nor read its output. */
#include <stdio.h>
#include <stdlib.h>
#include <windows.h>

int main(int count, char **arguments) {
    int (*run)(char **, int) = (void *)GetProcAddress(GetModuleHandleA("ntdll"), "__wine_unix_spawnvp");
    char **command = calloc(count + 5, sizeof *command), folder[MAX_PATH], logs[2][MAX_PATH], here[MAX_PATH];
    GetTempPathA(MAX_PATH, folder), GetCurrentDirectoryA(MAX_PATH, here);
    GetTempFileNameA(folder, "cc", 0, logs[0]), GetTempFileNameA(folder, "cc", 0, logs[1]);
    command[0] = SCRIPT, command[1] = here, command[2] = logs[0], command[3] = logs[1], command[4] = TOOL;
    for (int i = 1; i < count; i++) command[i + 4] = arguments[i];
    int status = run(command, TRUE);
    for (int i = 0; i < 2; i++) {
        FILE *log = fopen(logs[i], "r");
        for (int byte; (byte = getc(log)) != EOF;) putc(byte, i ? stderr : stdout);
        fclose(log), remove(logs[i]);
    }
    return status;
}
