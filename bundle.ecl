IMPORT Std;

EXPORT Bundle := MODULE(Std.BundleBase)
    EXPORT Name := 'DeepLearning';
    EXPORT Description := 'Trains neural networks on records, and returns predictions as records';
    EXPORT Authors := ['The DeepLearning maintainers'];
    EXPORT License := 'https://www.apache.org/licenses/LICENSE-2.0';
    EXPORT Copyright := 'Copyright 2026 The DeepLearning maintainers';
    EXPORT DependsOn := [];
    EXPORT Version := '2.0.0';
    EXPORT PlatformVersion := '9.2.0';
END;
