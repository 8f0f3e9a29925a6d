MARKUP = '<img src=x onerror="window.ran=1"><a href="/x">=1</a>'
SPIKE = 17
