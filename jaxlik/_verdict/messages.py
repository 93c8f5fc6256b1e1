def explain(*a):
    return ""
