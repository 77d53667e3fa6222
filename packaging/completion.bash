# Asked of the program, so that it is never out of date.
source <(saltbridge completion bash)
